"""Rounding never passes for signal, and extreme sizes are exact or refused."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

from pca_dist import PCA, PCADistError
from tests.oracles import TOL, decaying, exact_variances

FLOAT32_SOLVERS = ["gram", "randomized"]


def assert_started_in_float32(pca):
    assert "float32" in pca.to_dataset().attrs["attempts"]


def monthly(values):
    time = pd.date_range("1900", periods=len(values), freq="MS")
    return xr.DataArray(values, {"time": time}, ("time", "cell"))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("level", [1, 0.1, 3e5])
def test_a_column_that_differs_only_in_its_last_digit_is_constant(solver, dtype, level):
    values, level = decaying(200, 5).astype(dtype), np.dtype(dtype).type(level)
    wobble = np.where(np.arange(200) % 3, level, np.nextafter(level, np.inf, dtype=dtype))
    pca = PCA(5, standardize=True, solver=solver).fit(np.column_stack([values, wobble]))
    np.testing.assert_allclose(pca.explained_variance_, exact_variances(values, standardize=True))
    assert pca.scale_[-1] == 1


def test_a_few_digits_of_spread_are_a_feature():
    values = decaying(200, 5)
    values[:, 0] = 1e6 + values[:, 0] / values[:, 0].std()  # a float32 step is 1/16 there
    values = values.astype("f4")
    pca = PCA(5, standardize=True).fit(values)
    np.testing.assert_allclose(pca.explained_variance_, exact_variances(values, standardize=True))


@pytest.mark.parametrize("solver", FLOAT32_SOLVERS)
@pytest.mark.parametrize("shape", [(600, 8000), (3600, 1200)])
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.slow
def test_a_seasonal_cycle_that_dwarfs_the_anomalies_costs_no_digits(solver, shape, standardize):
    rng, months = np.random.default_rng(0), np.arange(shape[0]) % 12
    anomalies = decaying(*shape) / 50
    anomalies[:, :100] = 0  # such as under ice, where a climatology is filled in
    values = (300 * rng.standard_normal((12, shape[1]))[months] + anomalies).astype("f4")
    options = {"anomalies": "month", "standardize": standardize, "solver": solver}
    pca = PCA(5, **options).fit(monthly(values))
    exact = values[:, 100:].astype("f8").reshape(-1, 12, shape[1] - 100)
    exact = (exact - exact.mean(axis=0)).reshape(shape[0], -1)
    exact /= exact.std(axis=0, ddof=1) if standardize else 1
    gram = exact @ exact.T if shape[0] < shape[1] else exact.T @ exact
    expected = np.linalg.eigvalsh(gram)[::-1][:5] / (shape[0] - 1)
    np.testing.assert_allclose(pca.explained_variance_, expected, rtol=TOL)
    assert_started_in_float32(pca)


@pytest.mark.parametrize("solver", FLOAT32_SOLVERS)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.slow
def test_huge_rows_of_tiny_weight_cost_no_digits(solver, form):
    values, weights = (decaying(9000, 500) / 100).astype("f4"), np.ones(9000)
    values[[0, 4500, -1]], weights[[0, 4500, -1]] = 1e6, 1e-14
    pca = PCA(5, solver=solver).fit(form(values), sample_weight=weights)
    centred = values - np.average(values.astype("f8"), axis=0, weights=weights)
    expected = np.linalg.eigvalsh(centred.T * weights @ centred)[::-1][:5] / (weights.sum() - 1)
    np.testing.assert_allclose(pca.explained_variance_, expected, rtol=TOL)
    if solver != "gram" or form is np.asarray:  # a sparse Gram matrix is always in float64
        assert_started_in_float32(pca)


@pytest.mark.parametrize("scale", [1e-135, 1e-100, 1e-85, 1e85, 1e140])
@pytest.mark.parametrize("shape", [(300, 120), (60, 300)])
@pytest.mark.slow
def test_very_small_and_very_large_values_are_exact(solver, scale, shape):
    values = decaying(*shape)
    pca = PCA(3, solver=solver).fit(da.from_array(values * scale, (50, 60)))
    expected = exact_variances(values)[:3]
    np.testing.assert_allclose(pca.explained_variance_ / scale**2, expected, rtol=TOL)


@pytest.mark.parametrize("scale", [1e-150, 1e-170, 1e-300])
def test_values_whose_squares_underflow_are_refused(solver, scale):
    values = decaying(60, 8)
    with pytest.raises(PCADistError, match="underflow"):
        PCA(3, solver=solver).fit(values * scale)
    values[:, 0] *= scale
    with pytest.raises(PCADistError, match="1 feature"):
        PCA(3, solver=solver, standardize=True).fit(values)
    pca = PCA(3, solver=solver).fit(values)
    np.testing.assert_allclose(pca.explained_variance_, exact_variances(values)[:3], rtol=TOL)
