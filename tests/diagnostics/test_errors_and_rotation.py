"""Sampling errors, loadings, rotation and whitening."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from pca_dist import PCA, PCADistError, load
from tests.oracles import decaying, peak_bytes


def red_noise(correlation, samples=4000, seed=0):
    shocks = np.random.default_rng(seed).standard_normal((samples, 3)) * [4, 2, 1]
    values = scipy.signal.lfilter([1], [1, -correlation], shocks, axis=0)
    return xr.DataArray(values, dims=("time", "station"), name="level")


@pytest.mark.parametrize("weighting", ["equal", "latitude", "area"])
def test_north_errors_match_the_eofs_package(data, weighting):
    known = np.load(data / "climate/eofs_reference.npz")
    weights = np.broadcast_to(known.get(f"weights_{weighting}", 1.0), known["sst"].shape[1:])
    pca = PCA(14, weights=weights).fit(known["sst"])
    np.testing.assert_allclose(pca.to_dataset().sampling_error, known[f"errors_{weighting}"], 1e-6)


@pytest.mark.slow
def test_measured_errors_match_the_scatter_of_repeated_experiments():
    fits = [PCA(1, effective_samples="auto").fit(red_noise(0.8, 1500, s)) for s in range(150)]
    scatter = np.std([pca.explained_variance_[0] for pca in fits])
    # 150 trials know a standard deviation to 6%. Ignoring the memory would be off by half.
    assert np.mean([pca.sampling_error_[0] for pca in fits]) == pytest.approx(scatter, rel=0.15)
    assert fits[0].passes_ == 2
    given = PCA(1, effective_samples=50).fit(red_noise(0.8))
    np.testing.assert_allclose(given.sampling_error_, given.explained_variance_ * 0.2)


def test_close_modes_are_marked_even_if_the_neighbour_was_not_kept():
    noise = np.random.default_rng(0).standard_normal((200, 5))
    values = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.sqrt([20, 10, 9.5, 4, 1])
    assert PCA().fit(values).degenerate_.tolist() == [False, True, True, False, False]
    assert PCA(2).fit(values).degenerate_.tolist() == [False, True]


def kaiser_varimax(loadings, sweeps=300):
    """The original algorithm: sweeps of planar turns. Loadings are (features, factors)."""
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
    unit = loadings / lengths
    for i, j in sweeps * list(itertools.combinations(range(len(unit.T)), 2)):
        plane = unit[:, i] + 1j * unit[:, j]
        plane *= np.exp(-0.25j * np.angle(np.mean(plane**4) - np.mean(plane**2) ** 2))
        unit[:, i], unit[:, j] = plane.real, plane.imag
    return unit * lengths


def textbook_promax(loadings):
    varimax = kaiser_varimax(loadings)
    shear = np.linalg.solve(varimax.T @ varimax, varimax.T @ (varimax * np.abs(varimax) ** 3))
    return varimax @ shear * np.sqrt(np.diag(np.linalg.inv(shear.T @ shear)))


def as_rows(loadings):
    rows = loadings.T[np.argsort(-np.square(loadings).sum(axis=0))]
    return rows * np.sign(rows[np.arange(len(rows)), np.abs(rows).argmax(axis=1)])[:, None]


def pattern(pca):
    return np.sqrt(pca.explained_variance_)[:, None] * pca.components_


@pytest.mark.parametrize("method", ["varimax", "promax"])
def test_rotations_match_an_independent_implementation(method):
    rng = np.random.default_rng(0)
    blocks = np.repeat(np.diag([4.0, 3, 2.5, 2]), 5, axis=1) + 0.4 * rng.standard_normal((4, 20))
    values = rng.standard_normal((300, 4)) @ blocks + rng.standard_normal((300, 20))
    oracle = {"varimax": kaiser_varimax, "promax": textbook_promax}[method]
    expected = as_rows(oracle(pattern(PCA(4).fit(values)).T))
    np.testing.assert_allclose(pattern(PCA(4, rotation=method).fit(values)), expected, atol=1e-6)


def test_varimax_settles_for_many_modes_of_very_unequal_strength(data):
    pca = PCA(30, rotation="varimax").fit(data / "climate/sst_ndjfm_anom.nc")
    found = pattern(pca)[:, ~np.isnan(pca.mean_)]
    np.testing.assert_allclose(kaiser_varimax(found.T, sweeps=1).T, found, atol=1e-6)


def test_varimax_leaves_a_symmetric_start():
    values = decaying(50, 2)
    found = np.abs(pattern(PCA(rotation="varimax", standardize=True).fit(values)))
    expected = np.abs(kaiser_varimax(pattern(PCA(standardize=True).fit(values)).T))
    np.testing.assert_allclose(np.sort(found, None), np.sort(expected, None), atol=1e-6)


@settings(max_examples=40)
@given(
    st.integers(0, 999),
    st.sampled_from([(40, 8), (9, 30)]),
    st.integers(1, 6),
    st.sampled_from([None, "varimax", "promax"]),
    st.booleans(),
)
@pytest.mark.slow
def test_scores_variances_loadings_and_reconstruction_agree(seed, shape, count, rotation, whiten):
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(shape) @ rng.standard_normal((shape[1], shape[1]))
    plain, pca = PCA(count).fit(values), PCA(count, rotation=rotation, whiten=whiten).fit(values)
    scores, rebuilt = pca.transform(values), plain.inverse_transform(plain.transform(values))
    np.testing.assert_allclose(scores.var(axis=0, ddof=1), 1 if whiten else pca.explained_variance_)
    np.testing.assert_allclose(np.linalg.norm(pca.components_, axis=1), 1)
    np.testing.assert_allclose(pca.inverse_transform(scores), rebuilt, atol=1e-9)
    np.testing.assert_allclose(pca.score_dataset(values).t2, plain.score_dataset(values).t2)
    correlations = np.corrcoef(scores.T, values.T)[:count]
    np.testing.assert_allclose(pca.loadings_, correlations[:, count:], atol=1e-9)
    np.testing.assert_allclose(pca.feature_variance_ratio_, rebuilt.var(0) / values.var(0))
    expected = pca.to_dataset().mode_correlation if rotation == "promax" else np.eye(count)
    np.testing.assert_allclose(correlations[:, :count], expected, atol=1e-9)


@pytest.mark.parametrize("rotation", ["varimax", "promax"])
def test_a_rotated_model_with_masks_and_null_modes_saves_loads_and_goes_on(rotation, tmp_path):
    values = decaying(60, 6)
    values[:, 1], values[:, 2], values[:, 3] = np.nan, 7, values[:, 0]
    pca = PCA(5, rotation=rotation).fit(values[:40])
    pca.save(tmp_path / "model.zarr")
    again = load(tmp_path / "model.zarr")
    xr.testing.assert_allclose(again.to_dataset(), pca.to_dataset(), atol=1e-9)
    np.testing.assert_allclose(again.transform(values), pca.transform(values), atol=1e-9)
    whole = PCA(5, rotation=rotation).fit(values).explained_variance_
    np.testing.assert_allclose(again.partial_fit(values[40:]).explained_variance_, whole, 1e-6)


@pytest.mark.parametrize(("shape", "ridge"), [((80, 6), 0), ((80, 6), 0.3), ((10, 40), 0.3)])
def test_zca_is_the_inverse_root_of_the_covariance(shape, ridge):
    values = decaying(*shape)
    variances, axes = np.linalg.eigh(np.cov(values.T))
    expected = (values - values.mean(axis=0)) @ axes / np.sqrt(variances + ridge) @ axes.T
    pca = PCA(whiten="zca", whiten_ridge=ridge)
    np.testing.assert_allclose(pca.fit_transform(values), expected, atol=1e-8)
    np.testing.assert_allclose(pca.inverse_transform(expected), values, atol=1e-8)
    scores = pca.set_params(whiten=True).fit_transform(values)
    shrunk = pca.explained_variance_ / (pca.explained_variance_ + ridge)
    np.testing.assert_allclose(scores.var(axis=0, ddof=1), shrunk, atol=1e-12)
    np.testing.assert_allclose(pca.inverse_transform(scores), values, atol=1e-8)


def test_zca_keeps_labels_masks_and_laziness():
    values = decaying(36, 12).reshape(36, 3, 4)
    values[:, 0, 0] = np.nan
    coords = {"time": pd.date_range("2000", periods=36, freq="MS"), "lat": [0, 30, 60]}
    field = xr.DataArray(values, coords, ("time", "lat", "lon"), "sst", {"units": "K"})
    pca = PCA(whiten="zca", weights="coslat", anomalies="month").fit(field)
    white = pca.transform(field.chunk(time=10))
    assert white.chunks
    assert "units" not in white.attrs
    xr.testing.assert_allclose(pca.inverse_transform(white), field)
    xr.testing.assert_allclose(pca.inverse_transform(pca.score_dataset(field).scores), field)


def test_zca_of_wide_data_forms_no_square_matrix():
    values = np.random.default_rng(0).standard_normal((20, 20_000))
    pca = PCA(whiten="zca", whiten_ridge=0.1).fit(values)
    _, peak = peak_bytes(lambda: pca.inverse_transform(pca.transform(values)))
    assert peak < 12 * values.nbytes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"whiten_ridge": 1}, "Set whiten too"),
        ({"whiten": True, "whiten_ridge": -1}, "whiten_ridge=-1"),
        ({"whiten": "zca", "rotation": "varimax"}, "no effect"),
        ({"rotation": "oblimin"}, "'promax'"),
        ({"effective_samples": 0}, "above 1"),
        ({"n_components": "scree"}, "marchenko-pastur"),
        ({"n_components": "error:2"}, "error:5%"),
    ],
)
def test_bad_parameters_name_the_cause(options, message):
    with pytest.raises(PCADistError, match=message):
        PCA(**options).fit(decaying(20, 5))


@pytest.mark.parametrize("rotation", [None, "promax"])
@pytest.mark.slow
def test_diagnostics_stay_within_the_planned_memory(rotation):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((60, 40)) @ rng.laplace(size=(40, 40_000)) ** 3
    pca = PCA(30, rotation=rotation)
    planned = pca.plan(values).memory_bytes
    _, peak = peak_bytes(lambda: pca.fit(values).to_dataset())
    assert peak <= planned
