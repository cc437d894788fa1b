"""The same kernels on a GPU. Skipped without one."""

import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr

from pca_dist import PCA, PCADistError, load
from tests.oracles import (
    assert_exact,
    assert_same_model,
    climate_field,
    decaying,
    small_blocks,
    with_spectrum,
    write_field,
)

cupy = pytest.importorskip("cupy")

PLACES = {
    "host": np.asarray,
    "device": cupy.asarray,
    "device blocks": lambda values: da.from_array(values, (100, 150)).map_blocks(cupy.asarray),
    "sparse": scipy.sparse.csr_array,
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("shape", [(700, 200), (90, 900)])
def test_every_solver_is_exact(solver, place, shape):
    values = (decaying(*shape) + 1e3).astype(np.float32)
    source = PLACES[place](values)
    with small_blocks(2**16):
        pca = PCA(6, solver=solver, standardize=True, device="cuda").fit(source)
    assert_exact(pca, values, standardize=True)
    scores = np.asarray(pca.transform(source))
    np.testing.assert_allclose(scores.var(axis=0, ddof=1), pca.explained_variance_, rtol=1e-5)
    if place == "device":
        np.testing.assert_array_equal(source.get(), values)


def test_a_steep_spectrum(solver):
    singular = np.geomspace(1, 1e-10, 40)
    pca = PCA(solver=solver, device="cuda").fit(with_spectrum(singular, 400, 40))
    np.testing.assert_allclose(pca.singular_values_, singular, rtol=5e-7, atol=1e-15)


@pytest.mark.parametrize("chunks", [{"time": 10}, {"lon": 4}])
def test_a_masked_weighted_store_with_anomalies(tmp_path, solver, chunks):
    field = climate_field(60, 20, 12)
    field[5] = np.nan
    options = {"n_components": 3, "weights": "coslat", "anomalies": "month", "solver": solver}
    with small_blocks(2**13):
        pca = PCA(**options, device="cuda").fit(write_field(tmp_path / "x.zarr", field, chunks))
    reference = PCA(**options).fit(field)
    assert_same_model(pca, reference)
    xr.testing.assert_allclose(pca.transform(field), reference.transform(field), atol=1e-2)
    pca.save(tmp_path / "m.zarr")
    assert_same_model(load(tmp_path / "m.zarr"), reference)
    assert b"cupy" not in pickle.dumps(pca)


def test_batches():
    values = decaying(600, 50)
    pca = PCA(4, device="cuda").fit(values[:200])
    assert_exact(pca.partial_fit(values[200:400]).partial_fit(cupy.asarray(values[400:])), values)


def test_gaps_are_located():
    values = decaying(50, 5)
    values[7, 2] = np.nan
    with pytest.raises(PCADistError, match="sample 7, feature 2"):
        PCA(2, device="cuda").fit(values)
