"""Robust PCA, against planted low-rank matrices and plain pursuit."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from benchmarks.recovery import robust_outcome
from pca_dist import RobustPCA
from pca_dist.errors import ConvergenceError, DataError, ParameterError
from pca_dist.linalg.relatives.pursuit import pursue
from tests.oracles import latent, relative


def corrupted(shape, rank, noise=0.0, mean=0.0):
    rng = np.random.default_rng(0)
    low = rng.standard_normal((shape[0], rank)) @ rng.standard_normal((rank, shape[1]))
    low += mean * rng.standard_normal(shape[1])
    sparse = np.where(rng.random(shape) < 0.1, rng.uniform(-50, 50, shape), 0)
    return low + sparse + noise * rng.standard_normal(shape), low, sparse


@pytest.mark.parametrize(
    ("shape", "mean", "dtype"),
    [((300, 300), 0, "f8"), ((9000, 120), 20, "f8"), ((150, 1500), 0, "f8"), ((500, 200), 0, "f4")],
)
@pytest.mark.slow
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
@pytest.mark.slow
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


@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"center": False}], ids=str)
@pytest.mark.parametrize(("share", "size"), [(0, 1e9), (0, 1e20), (0, -1e100), (0.02, 1e8)])
@pytest.mark.slow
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
@pytest.mark.slow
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


def crowded(shape, rank, share, errors, seed=0):
    rng = np.random.default_rng(seed)
    low = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
    gross = rng.choice([-20, 20], shape) if errors == "signs" else rng.uniform(*errors, shape)
    return low + (rng.random(shape) < share) * gross, low


@pytest.mark.parametrize("errors", ["signs", (-50, 50)], ids=str)
@pytest.mark.parametrize(
    ("shape", "rank", "share"), [((200, 200), 10, 0.3), ((1000, 100), 5, 0.3), ((1000, 30), 3, 0.2)]
)
@pytest.mark.slow
def test_recovery_goes_on_where_pursuit_fails(shape, rank, share, errors):
    values, low = crowded(shape, rank, share, errors)
    model = RobustPCA().fit(values)
    assert relative(pursue(values, max(shape) ** -0.5), low) > 1e-4
    assert model.n_components_ == rank
    assert relative(model.decompose(values)[0], low) < 1e-5


def test_many_errors_do_not_inflate_the_noise():
    values, low = crowded((200, 200), 10, 0.3, "signs")
    values += 0.05 * np.random.default_rng(1).normal(size=values.shape)
    model = RobustPCA().fit(values)
    assert model.n_components_ == 10
    assert np.sqrt(model.noise_variance_) == pytest.approx(0.05, rel=0.1)
    assert (model.decompose(values)[0] - low).std() < 0.05 / 2


@pytest.mark.parametrize(("shape", "share"), [((150, 150), 0.4), ((400, 30), 0.33)])
@pytest.mark.slow
def test_more_errors_than_can_be_separated_are_an_error(shape, share):
    with pytest.raises(DataError, match="of gross errors can be told"):
        RobustPCA().fit(crowded(shape, 3, share, "signs")[0])


@pytest.mark.parametrize("errors", ["signs", (-50, 50), (10, 30)], ids=str)
@pytest.mark.parametrize("share", [0.45, 0.6])
@pytest.mark.slow
def test_a_crowd_of_errors_does_not_pass_for_noise(share, errors):
    with pytest.raises(DataError, match="gross errors"):
        RobustPCA().fit(crowded((200, 40), 3, share, errors)[0])


@pytest.mark.parametrize("kind", ["laplace", "uniform", "lognormal", "uneven"])
def test_noise_that_is_not_normal_keeps_the_rank(kind):
    rng, shape = np.random.default_rng(1), (400, 30)
    uneven = rng.normal(size=shape) * np.linspace(0.2, 2, shape[1])
    noise = uneven if kind == "uneven" else getattr(rng, kind)(size=shape)
    assert RobustPCA().fit(corrupted(shape, 3)[1] + noise).n_components_ == 3


@pytest.mark.parametrize(("noise", "errors"), [(0, 0), (0.03, 0), (0.3, 0), (0.03, 0.02)])
@pytest.mark.parametrize(
    "case", [(400, 6, 3), (400, 20, 10), (400, 20, 15), (40, 200, 15)], ids=str
)
@pytest.mark.slow
def test_a_rank_above_a_third_of_the_features_is_found(case, noise, errors):
    rank, error_of_ratio = robust_outcome(0, *case, noise, errors)
    assert rank == case[2]
    assert error_of_ratio < 0.01


@pytest.mark.parametrize(("rank", "noise"), [(15, 0.3), (15, 0.45), (16, 0.3)])
@pytest.mark.slow
def test_a_nearly_full_rank_is_found_or_refused(rank, noise):
    assert {robust_outcome(seed, 500, 20, rank, noise, 0.05)[0] for seed in (0, 1)} <= {rank, None}


def test_errors_that_a_high_rank_leaves_no_room_to_find_are_an_error():
    assert robust_outcome(0, 600, 30, 26, 0.03, 0.05)[0] is None


@pytest.mark.parametrize("count", [None, 1, 2, 3, 4])
@pytest.mark.parametrize("table", ["iris", "usarrests", "airquality"])
def test_a_clean_unscaled_table_gives_nearly_its_pca(data, table, count):
    frame = pd.read_csv(data / f"tables/{table}.csv").select_dtypes("number").dropna()
    values = frame.to_numpy(float)
    model = RobustPCA(count).fit(values)
    _, singular, axes = np.linalg.svd(values - values.mean(axis=0), full_matrices=False)
    ratios = (singular**2 / (singular**2).sum())[: model.n_components_]
    # Huber's loss gives the tails of real data a little less weight than PCA does.
    np.testing.assert_allclose(model.explained_variance_ratio_, ratios, atol=0.015)
    assert np.abs((model.components_ * axes[: len(ratios)]).sum(axis=1)).min() > 0.95
    assert (model.decompose(values)[1] != 0).mean() < 0.01


def test_a_bad_penalty_and_an_unconverged_fit_are_errors():
    with pytest.raises(ParameterError, match="penalty"):
        RobustPCA(penalty=0).fit(latent(50, 8, 2))
    with pytest.raises(ConvergenceError):
        RobustPCA(max_iter=1).fit(corrupted((6000, 60), 5, noise=0.05)[0])


def test_a_component_that_may_hold_only_errors_is_an_error():
    # One of these features has 42 errors in its 100 values, all of one sign.
    values, _ = crowded((100, 400), 5, 0.3, (10, 30), seed=12)
    with pytest.raises(DataError, match="component to itself"):
        RobustPCA().fit(values)
