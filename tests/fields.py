"""Dated fields, and what xarray and a float64 SVD make of them."""

import numpy as np
import xarray as xr

from tests.oracles import TOL


def field(start="2000-01-01", end="2007-12-31", freq="D", calendar="standard", seed=0):
    """Global pressure in float32, with slow modes, seasons, a trend and a little land."""
    time = xr.date_range(start, end, freq=freq, calendar=calendar)
    lat, lon, rng = np.arange(75.0, -90, -30), np.arange(0.0, 360, 40), np.random.default_rng(seed)
    years = np.asarray(time.year + time.dayofyear / 366)
    waves = np.sin(np.outer(years, [2 * np.pi, 1.1, 2.3, 3.7, 9.1]) + rng.random(5) * 6)
    series = np.column_stack([waves * [900, 400, 200, 100, 50], 80 * (years - 2000)])
    values = series @ np.random.default_rng(0).standard_normal((6, lat.size * lon.size))
    values += 101_000 + 300 * rng.standard_normal(values.shape)
    values = values.reshape(-1, lat.size, lon.size).astype(np.float32)
    values[:, 1, 1] = np.nan
    return xr.DataArray(values, {"time": time, "lat": lat, "lon": lon}, name="slp")


def winters(data):
    """The DJF means of a record that begins in a January and ends in a December."""
    means = data.astype(float).resample(time="QS-DEC").mean()
    return means.sel(time=means.time.dt.month == 12).isel(time=slice(1, -1))


def detrended(data, days):
    flat = data.values.reshape(len(days), -1)
    design = np.column_stack([np.ones(len(days)), days - np.mean(days)])
    return data.copy(data=(flat - design @ np.linalg.pinv(design) @ flat).reshape(data.shape))


def root_cosine(data):
    return np.sqrt(np.cos(np.deg2rad(data.lat)))


def assert_modes(result, prepared, scaled=True):
    """Compare a result's variances and scores with an SVD of (time, ...) weighted values."""
    matrix = np.asarray(prepared, float).reshape(len(prepared), -1)
    matrix = matrix[:, ~np.isnan(matrix).all(axis=0)]
    left, singular, _ = np.linalg.svd(matrix - matrix.mean(axis=0), full_matrices=False)
    count, variances = result.sizes["mode"], singular**2 / (len(matrix) - 1)
    shares = variances[:count] / variances.sum()
    np.testing.assert_allclose(result.explained_variance_ratio, shares, rtol=TOL)
    if scaled:
        np.testing.assert_allclose(result.explained_variance, variances[:count], rtol=TOL)
    if "scores" in result:
        scores = result.scores.values.reshape(-1, count)
        cosines = (scores * left[:, :count]).sum(axis=0) / np.linalg.norm(scores, axis=0)
        np.testing.assert_allclose(abs(cosines), 1, atol=TOL)


def fitted(estimator, data):
    """The model as a dataset, with the scores of its own samples."""
    scores = estimator.fit_transform(data)
    return estimator.to_dataset().assign(scores=scores)
