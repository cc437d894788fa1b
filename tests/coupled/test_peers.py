"""The coupled, lagged and complex methods against xeofs and eofs, on real fields."""

import numpy as np
import pytest
import xarray as xr

from pca_dist import CCA, MCA, RDA, ComplexPCA, ExtendedPCA, HilbertPCA
from tests.coupled.fields import assert_same_series

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
EXACT = {"n_modes": 3, "solver": "full"}


@pytest.fixture
def xeofs():
    return pytest.importorskip("xeofs")


@pytest.fixture
def sst(data):
    return xr.load_dataset(data / "climate/sst_ndjfm_anom.nc").sst


@pytest.mark.parametrize("kind", [MCA, CCA, RDA])
def test_coupled_modes_equal_those_of_xeofs(xeofs, sst, kind):
    west, east = sst[..., :15], sst[:, 2:, 15:]
    ours = kind(3, weights="coslat")
    scores = ours.fit_transform(west, east)
    reduction = {"use_pca": kind.whitens, "n_pca_modes": 7, "pca_init_rank_reduction": 1.0}
    theirs = getattr(xeofs.cross, kind.__name__)(
        use_coslat=True, random_state=0, **reduction, **EXACT
    )
    theirs.fit(west, east, "time")
    for found, expected in zip(scores, theirs.scores(), strict=True):
        expected = expected / expected.std("time")
        # Its PCA is randomized, and no more exact than this.
        assert_same_series(found / found.std("time"), expected.T.values, 1e-3)
    if kind is MCA:
        shares = theirs.squared_covariance_fraction()
        np.testing.assert_allclose(ours.squared_covariance_fraction_, shares, 1e-6)


def test_extended_and_hilbert_modes_equal_those_of_xeofs(xeofs, sst):
    for ours, theirs in [
        (ExtendedPCA(3, lags=3, step=2), xeofs.single.ExtendedEOF(tau=2, embedding=3, **EXACT)),
        (HilbertPCA(3), xeofs.single.HilbertEOF(**EXACT)),
    ]:
        expected = theirs.fit(sst, "time").explained_variance()
        np.testing.assert_allclose(ours.fit(sst).explained_variance_, expected, 1e-6)
    np.testing.assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio())


def test_complex_modes_equal_those_of_eofs(sst):
    eofs = pytest.importorskip("eofs.standard")
    vectors = (sst + 1j * sst[::-1].values).values
    ours, theirs = ComplexPCA(3).fit(vectors), eofs.Eof(vectors)
    np.testing.assert_allclose(ours.explained_variance_, theirs.eigenvalues(3), 1e-6)
    sizes = np.abs(theirs.eofs(neofs=3)).reshape(3, -1)
    np.testing.assert_allclose(np.abs(ours.components_), sizes, atol=1e-6)


def test_an_index_is_matched_to_a_field_by_month(data):
    field, index = data / "climate/ostia_monthly.nc", data / "climate/SOI_Darwin.nc"
    model = MCA(1, anomalies="month").fit(field, index)
    assert model.n_samples_ == 54
    assert model.correlations_[0] > 0.5
