"""The relatives' own first pass, on values that rounding could mistake."""

import numpy as np
import pytest

from pca_dist import FactorAnalysis, KernelPCA, MixturePPCA, ProbabilisticPCA, RobustPCA, SparsePCA
from pca_dist.errors import DataError
from tests.oracles import latent

RELATIVES = [ProbabilisticPCA, MixturePPCA, FactorAnalysis, SparsePCA, RobustPCA, KernelPCA]


def values_for(relative):
    """With gaps where they are taken, since complete data would go through PCA's first pass."""
    return latent(100, 8, 2, gaps=0.1 * (relative is ProbabilisticPCA))


@pytest.mark.parametrize("scale", [1e-120, 1e120])
@pytest.mark.parametrize("relative", RELATIVES)
def test_the_scale_of_the_data_changes_no_ratio(relative, scale):
    values = values_for(relative)
    plain, scaled = (relative(2).fit(x) for x in (values, scale * values))
    np.testing.assert_allclose(
        scaled.explained_variance_ratio_, plain.explained_variance_ratio_, rtol=1e-6
    )


@pytest.mark.parametrize("relative", RELATIVES)
def test_squares_that_underflow_are_an_error(relative):
    values = values_for(relative)
    with pytest.raises(DataError, match="underflow"):
        relative(2).fit(1e-170 * values)
    values[:, 3] *= 1e-170
    with pytest.raises(DataError, match="underflow"):
        relative(2, standardize=True).fit(values)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_last_digit_is_not_standardised_into_a_feature(dtype):
    values = latent(100, 8, 2).astype(dtype)
    values[:, 3] = 1
    values[::2, 3] += np.finfo(dtype).eps
    assert KernelPCA(2, standardize=True).fit(values).scale_[3] == 1
