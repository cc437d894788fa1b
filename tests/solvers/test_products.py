"""How few products and reads an iteration takes, and that its answers stay exact."""

from unittest import mock

import dask.array as da
import numpy as np
import pytest

from pca_dist import PCA, Monitor
from pca_dist.solvers import folds, row_kernels
from pca_dist.solvers.rows import RowBlocks
from tests.oracles import (
    CountingStore,
    assert_exact,
    exact_variances,
    small_blocks,
    with_spectrum,
    write_array,
)

pytestmark = pytest.mark.slow


def wide(samples=200, features=8000):
    """With variances that fall as 1/i, and a mean."""
    return 3 + with_spectrum(100 / np.sqrt(np.arange(1, 151)), samples, features)


def fitted(source, k=5, **options):
    with small_blocks(2**20):
        return PCA(k, solver="randomized", **options).fit(source)


@pytest.fixture
def products(by_rows, monkeypatch):
    """The shape of the vectors in each product with row blocks."""
    shapes, multiply = [], RowBlocks.multiply

    def counted(self, vectors, stage):
        shapes.append(vectors.shape)
        return multiply(self, vectors, stage)

    monkeypatch.setattr(RowBlocks, "multiply", counted)
    return shapes


def test_wide_data_in_memory_takes_three_products(products):
    values = wide()
    assert_exact(fitted(values), values)
    assert len(products) <= 3


@pytest.mark.parametrize("chunks", [(20, -1), (-1, 500)])
@pytest.mark.parametrize("spread", [1, 4000])
def test_sampled_features_miss_no_component_however_it_is_spread(tmp_path, chunks, spread):
    scores = with_spectrum(np.ones(151), 200, 151)
    weak = with_spectrum(100 / np.sqrt(np.arange(1, 151)), 151, 4000)
    values = np.zeros((200, 8000))
    values[:, :4000] = scores @ weak
    # Just above the fifth, and orthogonal to all the others along both sides.
    hidden = np.sqrt(1.01 * 199 * exact_variances(values)[4] / spread)
    values[:, 4000 : 4000 + spread] = hidden * scores.sum(axis=1, keepdims=True) / np.sqrt(151)
    assert_exact(fitted(da.from_array(values, chunks)), values)


@pytest.mark.usefixtures("by_rows")
def test_a_start_from_the_first_block_of_wide_data_does_not_miss_what_it_lacks(monkeypatch):
    values, spy = np.zeros((400, 2001)), mock.Mock(wraps=row_kernels.local_product)
    values[:390, :2000] = wide(390, 2000) - 3
    values[390:, 2000] = np.resize([1, -1], 10) * np.sqrt(1.05 * exact_variances(values)[4] * 39.9)
    monkeypatch.setattr(row_kernels, "local_product", spy)
    monkeypatch.setattr("pca_dist.solvers.rows.subsample_size", lambda *_: 1)  # as if one were kept
    pca = fitted(da.from_array(values, (50, -1)))
    assert spy.called
    assert_exact(pca, values)


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}])
def test_masked_features_are_not_multiplied(products, monkeypatch, options):
    values, spy = wide(), mock.Mock(wraps=row_kernels.scores_and_product)
    values[:, 1000:4000], values[100:] = np.nan, np.nan
    monkeypatch.setattr(row_kernels, "scores_and_product", spy)
    assert_exact(fitted(values, **options), values, **options)
    assert {call.args[1].shape[1] for call in spy.call_args_list} == {5000}


def test_a_fraction_multiplies_no_more_vectors_than_it_needs(products):
    values = wide(400, 13_000)
    pca = fitted(values, 0.4)
    shares = (exact := exact_variances(values)) / exact.sum()
    assert pca.n_components_ == np.searchsorted(shares.cumsum(), 0.4) + 1
    assert_exact(pca, values)
    assert max(products)[0] <= 32


@pytest.mark.usefixtures("by_rows")
@pytest.mark.parametrize("k", [0.9, "marchenko-pastur"])
def test_a_search_for_more_components_reads_nothing_again(tmp_path, k):
    values = with_spectrum(np.linspace(300, 200, 90 if k == 0.9 else 20), 520, 1300)
    values += 0.01 * np.random.default_rng(1).standard_normal(values.shape)
    store = CountingStore(write_array(tmp_path / "a.zarr", values, (65, 1300)))
    pca = fitted(store, k, scratch=False)
    assert pca.n_components_ > (64 if k == 0.9 else 16)
    assert_exact(pca, values)
    assert set(store.reads.values()) == {1}


@pytest.mark.usefixtures("by_rows")
@pytest.mark.parametrize("standardize", [False, True])
def test_folds_that_share_their_blocks_give_the_rows_of_separate_fits(monkeypatch, standardize):
    values = wide()
    values[:, :2000] = np.nan
    pca = PCA(3, solver="randomized", standardize=standardize)
    with small_blocks(2**20):
        with mock.patch.object(folds, "solve", side_effect=AssertionError):
            shared = Monitor(pca).fit(values).held_out_
        monkeypatch.setattr(folds, "_cut_at", lambda *_: None)
        separate = Monitor(pca).fit(values).held_out_
    assert len(shared.values) == 200
    # Residuals of 1e-3 leave each direction about that far from the other fit's.
    np.testing.assert_allclose(shared.values, separate.values, rtol=3e-3, atol=3e-2)
