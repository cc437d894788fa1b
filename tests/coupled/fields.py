"""Small fields with known structure, and dense float64 formulas to compare with."""

import numpy as np
import scipy.signal
import xarray as xr


def coupled(samples, first, second, seed=0):
    """Two matrices that share three series."""
    rng = np.random.default_rng(seed)
    shared = rng.standard_normal((samples, 3)) * [3, 2, 1]
    return [
        280 + shared @ rng.standard_normal((3, size)) + rng.standard_normal((samples, size))
        for size in (first, second)
    ]


def red_noise(shape, memory, rng):
    noise = rng.standard_normal((shape[0] + 50, *shape[1:]))
    return scipy.signal.lfilter([1], [1, -memory], noise, axis=0)[50:]


def monthly(values, start="2000-01-01", name="x", **options):
    """On a grid of two latitudes, the second at the pole."""
    time = xr.date_range(start, periods=len(values), freq="MS", **options)
    grid = values.reshape(len(values), 2, -1)
    coords = {"time": time, "lat": [30.0, 90.0], "lon": np.arange(grid.shape[2], dtype=float)}
    return xr.DataArray(grid, coords, name=name, attrs={"units": "K"})


def centred(values):
    values = np.asarray(values, np.result_type(values.dtype, np.float64)).reshape(len(values), -1)
    return values - values.mean(axis=0)


def dense_coupling(x, y, kept=(None, None)):
    """The singular values, and both fields' scores. A field is whitened on `kept` components."""
    x, y = (
        values
        if count is None
        else np.linalg.svd(values, False)[0][:, :count] * (len(x) - 1) ** 0.5
        for values, count in zip(map(centred, (x, y)), kept, strict=True)
    )
    left, singular, right = np.linalg.svd(x.T @ y / (len(x) - 1), False)
    return singular, x @ left, y @ right.T


def windows(values, lags, step=1):
    count = len(values) - (lags - 1) * step
    return np.hstack([values[lag * step :][:count] for lag in range(lags)])


def analytic(values, decay=0.2):
    """SciPy's analytic signal of series that are padded as Rieger and others (2021) describe."""
    length = len(values)
    line = np.polyval(
        np.polyfit(np.arange(length), values, 1), np.arange(-length, 2 * length)[:, None]
    )
    rest, fading = (
        values - line[length:-length],
        np.exp(-np.arange(length) / length / decay)[:, None],
    )
    padded = line + np.vstack([rest[0] * fading[::-1], rest, rest[-1] * fading])
    return values + 1j * centred(scipy.signal.hilbert(padded, axis=0)[length:-length].imag)


def assert_modes(model, matrix, scores=None):
    """The model holds the leading SVD of this matrix, up to a sign or phase for each mode."""
    _, singular, right = np.linalg.svd(matrix, full_matrices=False)
    count = model.n_components_
    np.testing.assert_allclose(
        model.explained_variance_, singular[:count] ** 2 / (len(matrix) - 1), 1e-6
    )
    shares = singular[:count] ** 2 / np.square(singular).sum()
    np.testing.assert_allclose(model.explained_variance_ratio_, shares, 1e-6)
    components = model.components_.reshape(count, -1)
    np.testing.assert_allclose(np.abs(np.vecdot(components, right[:count])), 1, 1e-6)
    if scores is not None:
        expected = matrix @ components.conj().T
        np.testing.assert_allclose(scores, expected, atol=1e-6 * np.abs(expected).max())


def assert_same_series(found, expected, tol=1e-5):
    found = np.asarray(found)
    expected = expected[:, : found.shape[1]]
    signs = np.sign(np.vecdot(found, expected, axis=0))
    np.testing.assert_allclose(found * signs, expected, atol=tol * np.abs(expected).max())
