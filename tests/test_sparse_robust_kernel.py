"""Sparse, robust and kernel PCA, against published and independent answers."""

import dask.array as da
import numpy as np
import pytest
import sklearn.decomposition
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_swiss_roll
from sklearn.linear_model import Lasso

from pca_dist import PCA, KernelPCA, RobustPCA, SparsePCA
from pca_dist.errors import ConvergenceError, ParameterError, PCADistWarning
from pca_dist.linalg.relatives.pursuit import pursue
from pca_dist.linalg.relatives.sparse_loadings import elastic_net
from tests.test_latent_models import latent, with_correlation

PITPROPS = [
    "topdiam -.477 length -.476 ovensg .177 ringbut -.25 bowmax -.344 bowdist -.416 whorls -.4",
    "moist .785 testsg .62 bowmax -.021 knots .013",
    "ovensg .64 ringtop .589 ringbut .492 diaknot -.015",
    "clear 1",
    "knots 1",
    "diaknot 1",
]


@pytest.mark.parametrize(("tol", "published_to"), [(1e-3, 1.5e-3), (1e-6, 8e-3)])
def test_pitprops(data, tol, published_to):
    values = with_correlation(data / "tables/pitprops_cor.csv", 180)
    model = SparsePCA(6, alpha=[0.06, 0.16, 0.1, 0.5, 0.5, 0.5], tol=tol).fit(values)
    for component, line in zip(model.components_, map(str.split, PITPROPS), strict=True):
        loadings = dict(zip(line[::2], map(float, line[1::2]), strict=True))
        expected = np.array([loadings.get(name, 0) for name in values.columns])
        np.testing.assert_array_equal(component != 0, expected != 0)
        np.testing.assert_allclose(
            component * np.sign(component @ expected), expected, atol=published_to
        )
    np.testing.assert_allclose(
        100 * model.explained_variance_ratio_, [28, 14, 13.3, 7.4, 6.8, 6.2], atol=0.06
    )


@settings(max_examples=25)
@given(st.integers(0, 999), st.floats(0.01, 3), st.booleans())
def test_the_elastic_net_equals_a_lasso(seed, penalty, warm):
    rng = np.random.default_rng(seed)
    x, y, earlier = rng.standard_normal((30, 8)), rng.standard_normal(30), rng.integers(-1, 2, 8)
    expected = Lasso(penalty / 60, fit_intercept=False, tol=1e-14).fit(x, y).coef_
    np.testing.assert_allclose(
        elastic_net(x.T @ x, y @ x, penalty, None, warm * earlier), expected, atol=1e-8
    )


@pytest.mark.parametrize("shape", [(400, 30), (60, 900)])
def test_sparse_supports_are_found(shape):
    rng = np.random.default_rng(0)
    values = 0.3 * rng.standard_normal(shape)
    values[:, :6] += 5 * rng.standard_normal((shape[0], 1))
    values[:, 10:14] += 3 * rng.standard_normal((shape[0], 1))
    model = SparsePCA(2, n_nonzero=[6, 4], wide=True).fit(values)
    assert [np.flatnonzero(row).tolist() for row in model.components_] == [
        [*range(6)],
        [*range(10, 14)],
    ]
    model = SparsePCA(2, n_nonzero="6,4").fit(values)
    assert np.count_nonzero(model.components_, axis=1).tolist() == [6, 4]
    adjusted = np.linalg.qr(model.transform(values), mode="r").diagonal() ** 2 / (shape[0] - 1)
    np.testing.assert_allclose(model.explained_variance_, adjusted)


def test_no_penalty_gives_pca():
    values = latent(100, 8, 3)
    np.testing.assert_allclose(
        SparsePCA(3, alpha=0).fit(values).components_, PCA(3).fit(values).components_, atol=1e-6
    )


@pytest.mark.parametrize(
    "estimator",
    [
        SparsePCA(2, alpha=1, n_nonzero=2),
        SparsePCA(2, n_nonzero=[1, 2, 3]),
        SparsePCA(2, n_nonzero=9),
        SparsePCA(2, alpha=1e9),
        RobustPCA(penalty=0),
        KernelPCA(kernel="precomputed"),
        KernelPCA(20, n_landmarks=10),
    ],
    ids=repr,
)
def test_bad_parameters_are_errors(estimator):
    with pytest.raises(ParameterError):
        estimator.fit(latent(50, 8, 2))


def corrupted(shape, rank, noise=0.0, mean=0.0):
    rng = np.random.default_rng(0)
    low = rng.standard_normal((shape[0], rank)) @ rng.standard_normal((rank, shape[1]))
    low += mean * rng.standard_normal(shape[1])
    sparse = np.where(rng.random(shape) < 0.1, rng.uniform(-50, 50, shape), 0)
    return low + sparse + noise * rng.standard_normal(shape), low, sparse


def relative(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize(
    ("shape", "mean", "dtype"),
    [((300, 300), 0, "f8"), ((9000, 120), 20, "f8"), ((150, 1500), 0, "f8"), ((500, 200), 0, "f4")],
)
def test_rank_ten_with_gross_errors_is_recovered(shape, mean, dtype):
    values, low, sparse = corrupted(shape, 10, mean=mean)
    lazy = da.from_array(values.astype(dtype), (shape[0] // 3, -1))
    model = RobustPCA().fit(lazy)
    parts = model.decompose(lazy)
    assert model.n_components_ == 10
    assert all(isinstance(part, da.Array) for part in parts)
    assert relative(parts[0].compute(), low) < 1e-5
    assert relative(parts[1].compute(), sparse) < 1e-5


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("shape", [(300, 300), (6000, 100)])
def test_dense_noise_is_tolerated(shape, center):
    values, low, sparse = corrupted(shape, 5, noise=0.05)
    model = RobustPCA(center=center).fit(values)
    found, gross = model.decompose(values)
    assert model.n_components_ == 5
    assert (found - low).std() < 0.05 / 2
    assert ((gross != 0) != (sparse != 0)).mean() < 0.002


def test_data_without_errors_keeps_its_rank():
    low = corrupted((200, 30), 2)[1]
    model = RobustPCA().fit(low)
    assert model.n_components_ == 2
    assert not model.decompose(low)[1].any()


def test_unconverged_fits_are_errors():
    with pytest.raises(ConvergenceError):
        RobustPCA(max_iter=1).fit(corrupted((6000, 60), 5, noise=0.05)[0])
    with pytest.raises(ConvergenceError):
        SparsePCA(2, max_iter=1).fit(latent(50, 8, 2))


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


def test_the_pre_image_of_new_points_is_near_them():
    values = make_swiss_roll(900, random_state=0)[0]
    model = KernelPCA(8, gamma=0.01).fit(values[:800])
    back = model.inverse_transform(model.transform(values[800:]))
    assert relative(back, values[800:]) < 0.05


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}], ids=str)
@pytest.mark.parametrize(("share", "size"), [(0, 1e9), (0, 1e20), (0, -1e100), (0.02, 1e8)])
def test_the_size_of_an_error_does_not_matter(share, size, options):
    low = corrupted((500, 100), 5)[1]
    values = np.where(np.random.default_rng(1).random(low.shape) < share, size, low)
    values[3, 4] = size
    model = RobustPCA(**options).fit(values)
    assert model.n_components_ == 5
    assert relative(model.decompose(values)[0], low) < 1e-5


def test_huge_errors_outside_the_sample_do_not_matter():
    values, low, _ = corrupted((9000, 60), 3, noise=0.05)
    values[::3000, 4] = 1e30
    model = RobustPCA().fit(values := values.astype("f4"))
    assert model.n_components_ == 3
    assert (model.decompose(values)[0] - low).std() < 0.05 / 2


@pytest.mark.parametrize("rank", [None, 12])
@pytest.mark.parametrize("seed", range(4))
def test_the_estimator_is_no_worse_than_pursuit(seed, rank):
    rng = np.random.default_rng(seed)
    low = rng.normal(size=(200, 10)) @ rng.normal(size=(10, 200))
    values = low + (rng.random(low.shape) < 0.25) * rng.choice([-20, 20], low.shape)
    model = RobustPCA(rank).fit(values)
    reached = relative(pursue(values, 200**-0.5, 1e-9), low)
    assert model.n_components_ == (rank or 10)
    assert relative(model.decompose(values)[0], low) < max(1e-5, reached)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("blank", [np.s_[:, :50], np.s_[:, :70], np.s_[:300]])
def test_blank_rows_and_features_do_not_hide_the_noise(blank, center):
    values = corrupted((500, 100), 5)[1] + 0.1 * np.random.default_rng(1).normal(size=(500, 100))
    values[blank] = 0
    model = RobustPCA(center=center).fit(values)
    assert model.n_components_ == 5
    assert np.sqrt(model.noise_variance_) == pytest.approx(0.1, rel=0.15)
    assert (model.decompose(values)[1] != 0).mean() < 0.002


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


@pytest.mark.parametrize("wide", [True, False])
def test_tied_features_keep_the_count_of_loadings(wide):
    values = np.random.default_rng(0).normal(size=(100, 8))
    model = SparsePCA(2, n_nonzero=[2, 4], wide=wide).fit(np.c_[5 * values[:, [0, 0, 0]], values])
    assert np.count_nonzero(model.components_, axis=1).tolist() == [2, 4]


def test_an_empty_sparse_component_warns():
    with pytest.warns(PCADistWarning, match="1 of the 2 sparse components"):
        SparsePCA(2, alpha=[0.1, 1e9]).fit(latent(50, 8, 2))
