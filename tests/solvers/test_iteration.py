"""An iteration must not stop before it has seen every strong direction."""

import dask.array as da
import numpy as np
import pytest

from pca_dist import PCA
from pca_dist.linalg import krylov
from tests.oracles import (
    CountingStore,
    assert_exact,
    exact_variances,
    small_blocks,
    with_spectrum,
    write_array,
)


@pytest.fixture
def fit(by_rows):
    """On row blocks of 200 samples."""

    def fitted(values, k=3, **options):
        with small_blocks():
            return PCA(k, solver="randomized", **options).fit(da.from_array(values, (200, -1)))

    return fitted


def batches(seed=0):
    """Two batches of 200 samples, of rank 5, each centred on its own."""
    halves = with_spectrum(np.linspace(20, 18, 5), 400, 500, seed).reshape(2, 200, -1)
    return (halves - halves.mean(axis=1, keepdims=True)).reshape(400, -1)


def test_a_component_that_lies_only_between_blocks_is_found(fit):
    values = batches()
    values[:, 0] = np.repeat([0, 4], 200)
    assert_exact(fit(values), values)


def test_a_component_that_is_only_the_mean_is_found(fit):
    values = batches()
    values[:, 0] = 2
    assert_exact(fit(values, center=False), values, center=False)


@pytest.mark.parametrize("option", ["standardize", "weights"])
def test_a_component_in_features_that_are_scaled_far_up_is_found(fit, option):
    scores = with_spectrum(np.ones(6), 400, 6)
    rng = np.random.default_rng(0)
    large, small = scores[:, :5] @ rng.normal(size=(5, 350)), scores[:, 5:] * np.ones(150)
    values = np.hstack([large, 1e-12 * small])
    options = {option: True if option == "standardize" else np.repeat([1, 3e12], [350, 150])}
    assert_exact(fit(values, **options), values, **options)


@pytest.mark.parametrize("samples", [2, 3])
def test_components_beyond_the_rank_have_no_residual(fit, samples):
    values = np.random.default_rng(0).gamma(0.7, 9, (samples, 40))
    assert_exact(fit(values, k=samples), values)


def test_a_tie_wider_than_the_block_is_not_cut_short_in_the_scree(monkeypatch):
    monkeypatch.setattr(krylov, "_LEAST_ITERATED", 100)
    values = with_spectrum(np.r_[np.full(40, 10), np.ones(360)], 500, 400)
    scree = PCA(8, solver="gram").fit(values).model_.arrays.spectrum.scree.variances
    np.testing.assert_allclose(scree, exact_variances(values)[: len(scree)], rtol=1e-6)


@pytest.mark.parametrize(
    "singular",
    [np.arange(1, 200) ** -0.5, np.ones(199), np.r_[3, 3, 3, 3, 2], np.geomspace(1, 1e-60, 99)],
    ids=["falling", "flat", "low rank", "steep"],
)
def test_a_gram_matrix_that_is_iterated_on_gives_the_same_answer(monkeypatch, singular):
    monkeypatch.setattr(krylov, "_LEAST_ITERATED", 100)
    values = with_spectrum(singular, 500, 400)
    assert_exact(PCA(8, solver="gram").fit(values), values)


@pytest.mark.slow
def test_auto_leaves_a_slow_iteration_for_a_gram_matrix_without_reading_again(tmp_path):
    values = np.random.default_rng(0).standard_normal((3000, 1900), np.float32)
    store = CountingStore(write_array(tmp_path / "x.zarr", values, (500, 1900), compressors=None))
    pca = PCA(2).fit(store)
    assert pca.model_.provenance["attempts"] == ["randomized float32", "gram float32"]
    assert set(store.reads.values()) == {1}
    exact = np.linalg.eigvalsh(np.cov(values.T))[::-1][:2]
    np.testing.assert_allclose(pca.explained_variance_, exact, rtol=1e-6)
