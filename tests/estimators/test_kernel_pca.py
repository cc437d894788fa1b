"""Kernel PCA, against scikit-learn, and Nyström's method against the exact one."""

import numpy as np
import pytest
import sklearn.decomposition
from sklearn.datasets import make_swiss_roll

from benchmarks.recovery import kernel_errors
from pca_dist import PCA, KernelPCA
from pca_dist.errors import MemoryLimitError, ParameterError
from pca_dist.estimators import kernel_pca
from tests.oracles import latent, peak_bytes, relative


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid", "cosine", "linear"])
def test_exact_kernel_pca_equals_scikit_learn_on_new_points(kernel):
    values, options = (
        latent(360, 6, 3),
        {"kernel": kernel, "gamma": 0.02, "degree": 2, "coef0": 0.5},
    )
    ours = KernelPCA(3, **options).fit(values[:300])
    theirs = sklearn.decomposition.KernelPCA(3, eigen_solver="dense", **options).fit(values[:300])
    np.testing.assert_allclose(ours.eigenvalues_, theirs.eigenvalues_, rtol=1e-10)
    np.testing.assert_allclose(
        ours.transform(values[300:]), theirs.transform(values[300:]), atol=1e-8
    )


def test_a_linear_kernel_has_the_rank_of_the_data():
    values = latent(30, 3, 3).astype("f4")
    model = KernelPCA(kernel="linear").fit(values)
    assert model.n_components_ == 3
    np.testing.assert_allclose(model.inverse_transform(model.transform(values)), values, atol=1e-5)
    assert not KernelPCA(5, kernel="linear").fit_transform(values)[:, 3:].any()


@pytest.mark.parametrize("features", [4, 40])
def test_nystrom_estimates_its_error(features):
    values = latent(2000, features, 4, noise=1.5)
    exact, near = KernelPCA(4).fit(values), KernelPCA(4, n_landmarks=100).fit(values)
    error = (1 - near.eigenvalues_ / exact.eigenvalues_).max()
    assert (exact.solver_, exact.approximation_error_, near.solver_) == ("exact", 0, "nystrom")
    assert error / 2 < near.approximation_error_ < 2 * error
    np.testing.assert_allclose(near.transform(values).mean(axis=0), 0, atol=1e-8)


@pytest.fixture
def few_landmarks(monkeypatch):
    """Small data then takes the steps of large data."""
    monkeypatch.setattr(kernel_pca, "EXACT_SAMPLES", 200)
    monkeypatch.setattr(kernel_pca, "_FIRST_LANDMARKS", 100)
    monkeypatch.setattr(kernel_pca, "_EXACT_RATIO", 1)


@pytest.mark.usefixtures("few_landmarks")
@pytest.mark.parametrize(("gamma", "solver"), [(0.002, "nystrom"), (0.02, "nystrom"), (1, "exact")])
@pytest.mark.slow
def test_landmarks_are_added_until_it_is_within_one_percent(gamma, solver):
    values = make_swiss_roll(1200, random_state=1)[0]
    model = KernelPCA(6, gamma=gamma).fit(values)
    error, cosine = kernel_errors(model, values)
    assert (error < 0.01, cosine > 0.99, model.solver_) == (True, True, solver)
    assert (model.passes_ == 2) == (gamma == 0.002)


@pytest.mark.usefixtures("few_landmarks")
def test_without_a_count_only_accurate_components_are_kept():
    values = latent(1000, 4, 2)
    model = KernelPCA().fit(values)
    assert model.solver_ == "nystrom"
    assert model.n_components_ >= 10
    assert kernel_errors(model, values)[0] < 0.01


@pytest.mark.usefixtures("few_landmarks")
def test_landmarks_that_do_not_fit_in_memory_are_an_error():
    values, limit = make_swiss_roll(3000, random_state=1)[0], 40 * 2**20

    def refused():
        with pytest.raises(MemoryLimitError, match=r"within 1%.*memory_limit.*n_landmarks"):
            KernelPCA(6, gamma=1, memory_limit=limit).fit(values)

    assert peak_bytes(refused)[1] < limit
    loose = KernelPCA(6, gamma=1, n_landmarks=100, memory_limit=limit).fit(values)
    assert loose.approximation_error_ > 0.01


def test_the_pre_image_of_new_points_is_near_them():
    values = make_swiss_roll(900, random_state=0)[0]
    model = KernelPCA(8, gamma=0.01).fit(values[:800])
    back = model.inverse_transform(model.transform(values[800:]))
    assert relative(back, values[800:]) < 0.05


@pytest.mark.parametrize("count", [2, 7, None])
def test_nystrom_finds_a_component_of_three_rows(count):
    values = np.c_[np.random.default_rng(0).normal(size=(20000, 5)), np.zeros(20000)]
    values[-3:, 5] = 1000
    model = KernelPCA(count, kernel="linear", n_landmarks=128).fit(values)
    expected = PCA(2).fit(values).explained_variance_
    np.testing.assert_allclose(model.explained_variance_[:2], expected)
    assert model.passes_ == 3


@pytest.mark.parametrize("landmarks", [16, 300])
def test_nystroms_estimate_covers_heavy_tails(landmarks):
    values = np.random.default_rng(0).standard_t(2, size=(1500, 30))
    exact, near = (
        KernelPCA(3, kernel="poly", n_landmarks=n).fit(values) for n in (1500, landmarks)
    )
    error = 1 - near.eigenvalues_ / exact.eigenvalues_
    assert error.max() < 0.01
    assert (error <= 2 * near.error_estimate_ + 1e-9).all()


@pytest.mark.parametrize("options", [{"kernel": "precomputed"}, {"n_landmarks": 10}], ids=str)
def test_bad_parameters_are_errors(options):
    with pytest.raises(ParameterError, match=next(iter(options))):
        KernelPCA(20, **options).fit(latent(50, 8, 2))
