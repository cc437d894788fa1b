"""Programs written for scikit-learn's PCA, with that as the oracle."""

import json

import numpy as np
import pytest
import scipy.stats
import sklearn.decomposition
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

from pca_dist import PCA, load
from pca_dist.errors import DataError, MemoryLimitError, ParameterError, PCADistWarning

OPTIONS = {
    "copy": False,
    "svd_solver": "randomized",
    "iterated_power": 7,
    "n_oversamples": 20,
    "power_iteration_normalizer": "QR",
}


def planted(samples=200, features=8, rank=3, seed=0, noise=0.5):
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(samples, rank)) @ rng.normal(size=(rank, features))
    return 5 + signal + noise * rng.normal(size=(samples, features))


def theirs(*arguments, **options):
    return sklearn.decomposition.PCA(*arguments, svd_solver="full", **options)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(("shape", "count"), [((200, 8), 3), ((200, 8), 8), ((12, 30), 4)])
def test_the_likelihood_and_its_matrices_agree(shape, count, whiten):
    X, new = planted(*shape), planted(*shape, seed=1)
    ours, expected = PCA(count, whiten=whiten).fit(X), theirs(count, whiten=whiten).fit(X)
    assert_allclose(ours.score_samples(new), expected.score_samples(new), rtol=1e-8)
    assert ours.score(new) == pytest.approx(expected.score(new), rel=1e-8)
    assert_allclose(ours.get_covariance(), expected.get_covariance(), atol=1e-9)
    assert_allclose(ours.get_precision(), expected.get_precision(), atol=1e-9)


def test_the_likelihood_is_in_the_units_of_the_data_whatever_the_scaling_mask_and_rotation():
    X = planted() * np.arange(1, 9)
    scale = X.std(axis=0, ddof=1)
    covariance = theirs(3).fit(X / scale).get_covariance() * np.outer(scale, scale)
    masked = xr.DataArray(np.column_stack([X, np.full(len(X), np.nan)]), dims=("time", "x"))
    pca = PCA(3, standardize=True, rotation="promax").fit(masked)
    assert_allclose(pca.get_covariance()[:8, :8], covariance, atol=1e-8)
    assert_allclose(pca.get_precision()[:8, :8], np.linalg.inv(covariance), atol=1e-8)
    assert np.isnan(pca.get_covariance()[8]).all()
    likelihoods = pca.score_samples(masked.chunk(time=70, x=4))
    assert likelihoods.dims == ("time",)
    assert_allclose(likelihoods, scipy.stats.multivariate_normal(X.mean(0), covariance).logpdf(X))


def test_a_singular_model_has_no_likelihood_or_precision():
    pca = PCA().fit(X := planted(5, 8))
    assert_allclose(pca.get_covariance(), np.cov(X.T), atol=1e-10)
    with pytest.warns(PCADistWarning, match="singular"):
        assert pca.score(X) == -np.inf
    with pytest.raises(DataError, match="singular"):
        pca.get_precision()


def test_a_covariance_beyond_the_memory_limit_is_refused():
    with pytest.raises(MemoryLimitError, match="20,000 by 20,000"):
        PCA(2, memory_limit="1GiB").fit(planted(6, 20_000)).get_covariance()


def test_a_search_by_likelihood_finds_the_rank():
    search = GridSearchCV(PCA(), {"n_components": [1, 3, 6]}, cv=2).fit(planted())
    assert search.best_params_ == {"n_components": 3}


@pytest.mark.parametrize("seed", range(12))
def test_mle_chooses_the_same_count(seed):
    X = 10.0 ** (seed - 5) * planted(40, 15, 1 + seed, seed, noise=seed % 4 * 0.7)
    expected = theirs("mle").fit(X / X.std()).n_components_
    assert PCA("mle").fit(X).n_components_ == expected
    assert PCA("mle").partial_fit(X[:7]).partial_fit(X[7:]).n_components_ == expected


def test_mle_is_refused_for_wide_data_and_saved_for_later_readers(tmp_path):
    with pytest.raises(ParameterError, match="n_samples >= n_features"):
        PCA("mle").fit(planted(5, 8))
    PCA("mle").fit(planted()).save(tmp_path / "m.zarr")
    loaded = load(tmp_path / "m.zarr")
    assert (loaded.n_components_, loaded.to_dataset().attrs["format_version"]) == (3, 2)


def test_solver_options_are_kept_but_change_neither_the_model_nor_the_input():
    X = planted()
    pca = clone(PCA(3, tol=0.0, random_state=None, **OPTIONS)).fit(X)
    assert OPTIONS.items() <= pca.get_params().items()
    assert_allclose(X, planted(), rtol=0)
    assert_allclose(pca.components_, theirs(3).fit(X).components_, atol=1e-9)
    saved = pca.to_dataset().attrs
    assert saved["format_version"] == 1
    assert not OPTIONS.keys() & json.loads(saved["parameters"]).keys()
    with pytest.raises(ParameterError, match="svd_solver='fast'"):
        PCA(svd_solver="fast").fit(X)


def test_arpack_keeps_all_components_but_one():
    pca = PCA(svd_solver="arpack")
    assert (pca.fit_transform(planted()).shape, pca.n_components) == ((200, 7), None)


def test_samples_seen_counts_every_batch():
    X = planted()
    assert PCA(2).partial_fit(X[:50]).partial_fit(X[50:]).n_samples_seen_ == 200
