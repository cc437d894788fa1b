"""Independent answers, from a dense float64 SVD, and data to ask about."""

import tracemalloc
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import dask.array as da
import numpy as np
import pandas as pd
import scipy.linalg
import scipy.signal
import scipy.sparse
import xarray as xr
import zarr
from zarr.storage import LocalStore, WrapperStore

TOL = 1e-6


def prepared(x, center=True, standardize=False, weights=1.0):
    x = np.asarray(x, np.float64).reshape(len(x), -1)
    kept = ~np.isnan(x).all(axis=0)
    x = x[~np.isnan(x).all(axis=1)][:, kept]
    shifted = x - x[0]  # so that a constant column is exactly 0
    spread = shifted.std(axis=0, ddof=1) if standardize else np.ones(x.shape[1])
    x = shifted - shifted.mean(axis=0) if center else x
    return x / np.where(spread > 0, spread, 1) * np.broadcast_to(weights, kept.shape)[kept]


def exact_variances(x, **options):
    matrix = prepared(x, **options)
    return np.linalg.svd(matrix, compute_uv=False) ** 2 / (len(matrix) - 1)


def assert_exact(pca, x, tol=TOL, **options):
    """The accuracy promise: variances, residuals and orthonormality."""
    matrix = prepared(x, **options)
    exact = exact_variances(x, **options)
    variances, count = pca.explained_variance_, pca.n_components_
    # An SVD's own singular values are off by a few ε of the largest.
    noise = 1e-14 * np.sqrt(exact[0])
    allowed = tol * exact[:count] + 2 * noise * np.sqrt(exact[:count]) + noise**2
    assert (np.abs(variances - exact[:count]) <= allowed).all(), variances / exact[:count] - 1
    total = exact.sum() or 1
    np.testing.assert_allclose(pca.explained_variance_ratio_ * total, variances, rtol=tol)
    components = pca.components_[:, ~np.isnan(pca.mean_)]
    np.testing.assert_allclose(components @ components.T, np.eye(count), atol=1e-8)
    product = components @ matrix.T @ matrix / (len(matrix) - 1)
    residuals = np.linalg.norm(product - variances[:, None] * components, axis=1)
    assert (residuals <= np.sqrt(tol) * variances + 1e-13 * exact[0]).all()


def assert_same_model(first, second):
    """For spectra with clear gaps, where a variance within 1e-6 pins directions to about 1e-3."""
    np.testing.assert_allclose(first.explained_variance_, second.explained_variance_, rtol=2 * TOL)
    np.testing.assert_allclose(first.components_, second.components_, atol=2e-3)
    np.testing.assert_allclose(first.mean_, second.mean_, rtol=1e-6, atol=1e-6)


def relative(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


def with_spectrum(singular_values, samples, features, seed=0):
    """Centred data with exactly these singular values."""
    rng, rank = np.random.default_rng(seed), len(singular_values)
    left = rng.standard_normal((samples, rank))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    return left * singular_values @ np.linalg.qr(rng.standard_normal((features, rank)))[0].T


def decaying(samples, features, seed=0):
    rng = np.random.default_rng(seed)
    rank = min(samples - 1, features, 60)
    signal = with_spectrum(np.sqrt(samples) * 10 / np.arange(1, rank + 1), samples, features, seed)
    return signal + 0.01 * rng.standard_normal(signal.shape) + rng.standard_normal(features)


def latent(samples, features, count, noise=0.5, gaps=0.0, seed=0):
    """`count` factors, a mean and noise. A share `gaps` of the values is NaN."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((samples, count)) @ rng.standard_normal((count, features))
    values += rng.standard_normal(features) + noise * rng.standard_normal(values.shape)
    return np.where(rng.random(values.shape) < gaps, np.nan, values)


def with_correlation(path, samples):
    """Samples that have exactly the correlation matrix in this file."""
    correlation = pd.read_csv(path, index_col=0)
    white = with_spectrum(
        np.full(len(correlation), np.sqrt(samples - 1)), samples, len(correlation)
    )
    return pd.DataFrame(white @ scipy.linalg.cholesky(correlation), columns=correlation.columns)


def process(features, seed, memory=0.0, rank=5):
    """Draws samples of a few factors and noise. `memory` is the correlation of neighbours."""
    rng = np.random.default_rng(seed)
    mixing = rng.standard_normal((rank, features)) * np.linspace(2, 1, rank)[:, None]

    def series(rows, columns):
        shocks = rng.standard_normal((rows + 200, columns)) * np.sqrt(1 - memory**2)
        return scipy.signal.lfilter([1], [1, -memory], shocks, axis=0)[200:]

    return lambda rows: 7 + series(rows, rank) @ mixing + 0.5 * series(rows, features)


def counts(samples=300, features=40):
    rng = np.random.default_rng(0)
    rates = np.geomspace(2, 0.01, features) * rng.gamma(2, 0.5, (samples, 1))
    return rng.poisson(rates).astype("f4")


SPARSE_FORMS = {
    "csr": scipy.sparse.csr_array,
    "csc": scipy.sparse.csc_matrix,
    "coo": scipy.sparse.coo_array,
    "blocks": lambda x: da.from_array(x, (70, -1)).map_blocks(scipy.sparse.csr_matrix),
    "tiles": lambda x: da.from_array(x, (70, 15)).map_blocks(scipy.sparse.csr_array),
}


def climate_field(months=48, latitudes=7, longitudes=12, seed=0):
    """Monthly, with a seasonal cycle, land, and both poles."""
    values = 280 + decaying(months, latitudes * longitudes, seed).reshape(months, latitudes, -1)
    lat, lon = np.linspace(-90, 90, latitudes), np.arange(longitudes) * 360 / longitudes + 0.1
    values += np.sin(np.arange(months) * np.pi / 6)[:, None, None] * lat[:, None] / 30
    values[:, 2:4, 3:5] = np.nan
    coords = {
        "time": pd.date_range("2000-01-01", periods=months, freq="MS"),
        "lat": lat,
        "lon": lon,
    }
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "sst", {"units": "K"})


def coslat(field):
    weights = np.sqrt(np.cos(np.deg2rad(field.lat)).where(abs(field.lat) < 90, 0))
    return weights.broadcast_like(field.isel(time=0)).transpose("lat", "lon").values.ravel()


def write_array(path, values, chunks, **options):
    zarr.create_array(str(path), data=np.asarray(values), chunks=chunks, **options)
    return path


def write_field(path, field, chunks=None, encoding=None, **options):
    dataset = field.to_dataset() if isinstance(field, xr.DataArray) else field
    dataset = dataset.drop_encoding().chunk(chunks or {})
    dataset.to_zarr(path, encoding=encoding, **{"consolidated": False} | options)
    return path


class CountingStore(WrapperStore):
    """Counts the reads of each chunk of the arrays that have at least two dimensions."""

    def __init__(self, store):
        super().__init__(
            store if isinstance(store, LocalStore) else LocalStore(store, read_only=True)
        )
        self.reads = Counter()

    async def get(self, key, prototype, byte_range=None):
        if key.partition("c/")[2].count("/"):
            self.reads[key] += 1
        return await super().get(key, prototype, byte_range)


@contextmanager
def small_blocks(block_bytes=1024):
    """Make small data take the many-block routes that large data takes."""
    with mock.patch("pca_dist.matrix.sizing.BLOCK_BYTES", block_bytes):
        yield


def peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
