"""Values that other PCA tools get wrong. Each case runs for every solver."""

from unittest import mock

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from pca_dist import PCA, PCADistError
from pca_dist.errors import ConvergenceError
from pca_dist.linalg.moments import Moments
from pca_dist.solvers import randomized, row_kernels
from tests.oracles import (
    assert_exact,
    assert_same_model,
    decaying,
    exact_variances,
    small_blocks,
    with_spectrum,
)


@pytest.mark.slow
def test_a_flat_spectrum_is_exact(solver):
    values = np.random.default_rng(0).random((1000, 1000))
    assert_exact(PCA(5, solver=solver).fit(values), values)


@pytest.mark.slow
def test_a_slowly_falling_spectrum_is_exact(solver):
    values = with_spectrum(np.arange(1, 501) ** -0.5, 1500, 500)
    assert_exact(PCA(50, solver=solver).fit(values), values)


@pytest.mark.slow
def test_olivetti_faces_have_their_known_spectrum(data, solver):
    faces = np.load(data / "images/olivetti_faces.npz")["data"]
    pca = PCA(10, solver=solver).fit(faces)
    assert_exact(pca, faces)
    np.testing.assert_allclose(
        pca.explained_variance_ratio_[:3], [0.238127, 0.139940, 0.079686], atol=5e-7
    )
    assert PCA(0.95, solver=solver).fit(faces).n_components_ == 123


def test_iris_has_its_published_variances(data, solver):
    pca = PCA(2, solver=solver).fit(pd.read_csv(data / "tables/iris.csv").drop(columns="Species"))
    np.testing.assert_allclose(pca.explained_variance_, [4.22824171, 0.24267075], atol=5e-9)
    np.testing.assert_allclose(pca.explained_variance_ratio_, [0.92461872, 0.05306648], atol=5e-9)


def test_us_arrests_have_their_published_loadings(data, solver):
    arrests = pd.read_csv(data / "tables/usarrests.csv", index_col="State")
    pca = PCA(standardize=True, solver=solver).fit(arrests)
    deviations = [1.5748783, 0.9948694, 0.5971291, 0.4164494]
    np.testing.assert_allclose(np.sqrt(pca.explained_variance_), deviations, atol=5e-8)
    loadings = [[0.536, 0.583, 0.278, 0.543], [-0.418, -0.188, 0.873, 0.167]]
    np.testing.assert_allclose(pca.components_[:2], loadings, atol=5e-4)
    unscaled = np.sqrt(PCA(solver=solver).fit(arrests).explained_variance_ * 49 / 50)
    np.testing.assert_allclose(unscaled, [82.890847, 14.069560, 6.424204, 2.457837], atol=5e-7)


def test_two_points_far_from_the_origin_lose_no_digits(solver):
    pca = PCA(solver=solver).fit((np.eye(2) + 1e4).astype(np.float32))
    assert pca.explained_variance_[0] == pytest.approx(1, rel=1e-12)
    assert pca.explained_variance_[1] == 0
    np.testing.assert_allclose(pca.components_[0], np.array([1, -1]) / np.sqrt(2))


@pytest.mark.parametrize(("mean", "spread"), [(1, 0.1), (1e4, 1)])
@pytest.mark.slow
def test_two_million_float32_rows_are_exact(solver, mean, spread):
    values = np.random.default_rng(0).normal(mean, spread, (2_000_000, 3)).astype(np.float32)
    assert_exact(PCA(2, solver=solver).fit(values), values)


@pytest.mark.parametrize("kind", ["binary", "counts", "tenths", "offset", "huge", "tiny"])
@pytest.mark.parametrize("solver", ["gram", "randomized"])
@pytest.mark.slow
def test_float32_arithmetic_is_exact_on_awkward_values(solver, kind):
    """Large enough for these two solvers to start in float32."""
    rng = np.random.default_rng(0)
    shape = (200_000, 130) if kind in ("binary", "counts") else (40_000, 250)
    rates = np.geomspace(0.5, 0.01, shape[1])
    values = {
        "binary": lambda: rng.random(shape, np.float32) < rates,
        "counts": lambda: rng.poisson(8 * rates, shape),
        "tenths": lambda: 0.3 + 0.1 * (rng.random(shape) < rates),
        "offset": lambda: decaying(*shape) + 1e4,
        "huge": lambda: decaying(*shape) * 1e25,
        "tiny": lambda: decaying(*shape) * 1e-25,
    }[kind]().astype(np.float32)
    pca = PCA(5, solver=solver).fit(da.from_array(values, (200_000, -1)))
    centred = values - values.mean(axis=0, dtype=np.float64)
    exact = np.linalg.eigvalsh(centred.T @ centred)[::-1][:5] / (len(values) - 1)
    np.testing.assert_allclose(pca.explained_variance_, exact, rtol=1e-6)
    assert "float32" in pca.to_dataset().attrs["attempts"]


@pytest.mark.parametrize("last", [1e-1, 1e-2, 1e-3, 1e-5])
@pytest.mark.parametrize("solver", ["gram", "randomized"])
@pytest.mark.slow
def test_float32_with_a_steep_spectrum_refines_until_it_is_exact(solver, last):
    values = with_spectrum(np.geomspace(1, last**3, 60), 16_000, 400).astype(np.float32)
    pca = PCA(20, solver=solver).fit(values)
    assert_exact(pca, values)
    errors = np.abs(pca.explained_variance_ / exact_variances(values)[:20] - 1)
    assert (errors <= pca.error_estimate_ + 1e-10).all()


@pytest.mark.parametrize("shape", [(400, 40), (41, 400)])
def test_singular_values_are_found_down_to_1e_minus_10(solver, shape):
    singular = np.geomspace(1, 1e-10, 40)
    pca = PCA(40, solver=solver).fit(with_spectrum(singular, *shape))
    # Building the data rounds each singular value by about ε.
    np.testing.assert_allclose(pca.singular_values_, singular, rtol=5e-7, atol=1e-15)
    assert pca.solver_ == ("incremental" if solver == "incremental" else "tsqr")


@pytest.mark.parametrize("kind", ["repeated column", "wide"])
def test_whitening_leaves_null_components_at_zero(solver, kind):
    values = decaying(6, 20) if kind == "wide" else decaying(50, 5)[:, [0, 1, 2, 3, 4, 0]] + 1e6
    pca = PCA(whiten=True, solver=solver)
    scores = pca.fit_transform(values)
    assert pca.explained_variance_[-1] == 0
    assert not scores[:, -1].any()
    np.testing.assert_allclose(np.cov(scores[:, :-1].T), np.eye(5), atol=1e-6)
    np.testing.assert_allclose(pca.inverse_transform(scores), values)


def test_standardising_copes_with_constant_and_extreme_columns(solver):
    plain = decaying(80, 4)
    values = np.column_stack([plain * [1e-12, 1e12, 1, 1], np.full(80, 0.1)])
    pca = PCA(4, standardize=True, solver=solver).fit(values)
    np.testing.assert_allclose(pca.explained_variance_, exact_variances(plain, standardize=True))
    assert not pca.components_[:, -1].any()
    assert pca.scale_[-1] == 1


def test_all_constant_data_has_no_variance(solver):
    pca = PCA(2, solver=solver, whiten=True).fit(np.full((9, 3), 0.1))
    assert not pca.explained_variance_.any()
    assert not pca.explained_variance_ratio_.any()
    assert not pca.transform(np.ones((2, 3))).any()


@pytest.mark.parametrize("dtype", ["f2", "i2", "u1", "?", ">f8", ">i4"])
def test_dtypes_equal_the_same_values_in_float64(solver, dtype):
    values = np.random.default_rng(0).poisson(np.geomspace(200, 0.5, 8), (300, 8)).astype(dtype)
    assert_exact(PCA(3, solver=solver).fit(values), values)


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array, scipy.sparse.csr_array, pd.DataFrame])
def test_complex_values_are_refused(wrap):
    with pytest.raises(PCADistError, match="imaginary"):
        PCA(1).fit(wrap(np.eye(3) * 1j))


@pytest.mark.slow
def test_more_values_than_32_bits_can_count_are_exact():
    block = np.random.default_rng(0).integers(0, 2, (2**20, 8), np.uint8)
    copies = 2**8 + 1
    pca = PCA(2).fit(da.concatenate([da.from_array(block, -1)] * copies))
    samples = copies * len(block)
    assert pca.n_samples_ * 8 == samples * 8 > 2**31
    expected = exact_variances(block)[:2] * (len(block) - 1) * copies / (samples - 1)
    np.testing.assert_allclose(pca.explained_variance_, expected, rtol=1e-6)


def test_counts_that_multiply_past_64_bits_do_not_overflow():
    def moments(mean):
        return Moments(np.zeros(1, int), np.array([2.0**40]), np.array([mean]), np.zeros((1, 1)))

    merged, between = moments(0.0).merge(moments(2.0))
    assert (merged.weights[0], merged.means[0, 0]) == (2.0**41, 1)
    assert between[0, 0] ** 2 == pytest.approx(2.0**41)


@pytest.mark.parametrize("chunks", [(37, -1), (-1, 11), (50, 20)])
def test_signs_and_scores_do_not_depend_on_solver_or_chunking(solver, chunks):
    values = decaying(300, 70)
    reference, pca = PCA(5).fit(values), PCA(5, solver=solver).fit(da.from_array(values, chunks))
    assert_same_model(pca, reference)
    np.testing.assert_allclose(pca.transform(values), reference.transform(values), atol=1e-2)
    assert (pca.components_.max(axis=1) == np.abs(pca.components_).max(axis=1)).all()


def test_transform_leaves_the_model_unchanged(solver):
    values = decaying(60, 8)
    pca = PCA(3, whiten=True, solver=solver)
    scores, before = pca.fit_transform(values), pca.to_dataset()
    np.testing.assert_array_equal(pca.transform(values), scores)
    np.testing.assert_array_equal(pca.transform(values), scores)
    assert pca.to_dataset().identical(before)


def test_a_rerun_gives_the_same_bits():
    values = decaying(500, 400)
    first, second = (PCA(5, solver="randomized").fit(values) for _ in range(2))
    np.testing.assert_array_equal(first.components_, second.components_)


def test_a_stalled_iteration_hands_over_or_raises(monkeypatch):
    monkeypatch.setattr(randomized, "MAX_STEPS", 2)
    values = np.random.default_rng(0).random((900, 900))
    pca = PCA(5, solver="randomized").fit(values)
    assert pca.solver_ == "tsqr"
    assert_exact(pca, values)
    with pytest.raises(ConvergenceError, match="Raise tol"):
        PCA(5, solver="randomized", memory_limit="20MB").fit(values)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.slow
def test_truncated_incremental_pca_bounds_its_own_error(standardize):
    values = with_spectrum(np.arange(1, 600) ** -0.5, 600, 5000)
    pca = PCA(5, solver="incremental", standardize=standardize)
    for batch in np.split(values, 12):
        pca.partial_fit(batch)
    shortfall = exact_variances(values, standardize=standardize)[:5] / pca.explained_variance_ - 1
    assert (shortfall > 0).all()
    assert (shortfall <= pca.error_estimate_).all()
    assert shortfall.max() < 0.02


def test_partial_fit_on_wide_data_is_exact_by_default():
    values = decaying(300, 5000)
    pca = PCA(5)
    for batch in np.split(values, 6):
        pca.partial_fit(batch)
    assert_exact(pca, values)


@pytest.mark.usefixtures("by_rows")
@pytest.mark.parametrize("scale", [1, 1e25])
@pytest.mark.slow
def test_a_start_from_a_few_blocks_does_not_miss_what_they_lack(monkeypatch, scale):
    values = np.zeros((24_000, 201))
    values[:-300, :200] = decaying(23_700, 200) - decaying(23_700, 200).mean(axis=0)
    # Just above the fifth component, in the last block alone, and orthogonal to all the others.
    values[-300:, 200] = np.resize([1, -1], 300) * np.sqrt(1.05 * exact_variances(values)[4] * 80)
    values = (scale * values).astype(np.float32)
    pca, source = PCA(5, solver="randomized"), da.from_array(values, (500, -1))
    spy = mock.Mock(wraps=row_kernels.local_product)
    monkeypatch.setattr(row_kernels, "local_product", lambda *args, **kw: spy(*args, **kw))
    with small_blocks(2**17):
        pca.fit(source)
    assert spy.called
    assert_exact(pca, values)


@pytest.mark.parametrize("form", ["dense", "transposed", "sparse"])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_float32_iteration_is_exact_on_features_with_two_values(form, seed):
    rng = np.random.default_rng(seed)
    shares = np.geomspace(1, 1e-3, 150)
    one_hot = rng.choice(150, 30_000, p=shares / shares.sum())[:, None] == np.arange(150)
    values = (one_hot * rng.uniform(0.1, 1, 150) * shares).astype(np.float32)
    values = values.T.copy() if form == "transposed" else values
    source = scipy.sparse.csr_array(values) if form == "sparse" else values
    assert_exact(PCA(5, solver="randomized").fit(source), values)
