"""The same kernels on another array library.

That is CuPy where there is a GPU. Everywhere, it is also array-api-strict, which allows nothing
but the array API standard, and here refuses to mix with NumPy as CuPy does.
"""

import pickle

import array_api_strict
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr

from pca_dist import PCA, PCADistError, load
from pca_dist.linalg import arrays
from pca_dist.matrix import gpu
from tests.oracles import (
    assert_exact,
    assert_same_model,
    climate_field,
    decaying,
    small_blocks,
    with_spectrum,
    write_field,
)

STRICT = type(array_api_strict.zeros(1))


@pytest.fixture(autouse=True, params=["cupy", "array_api_strict"])
def library(request, monkeypatch):
    if request.param == "cupy":
        yield pytest.importorskip("cupy")
        return
    uploads = []

    def upload(values):
        uploads.append(values.shape)
        return array_api_strict.asarray(np.array(values))

    def refuse(*_, **__):
        raise TypeError("a device array was used as a host array")

    monkeypatch.setattr(arrays, "DEVICE_LIBRARIES", (request.param,))
    monkeypatch.setattr(gpu, "upload", upload)
    monkeypatch.setattr(gpu, "free_bytes", lambda: 2**30)
    monkeypatch.setattr(STRICT, "get", lambda self: np.from_dlpack(self).copy(), raising=False)
    monkeypatch.setattr(STRICT, "__array__", refuse, raising=False)
    monkeypatch.setattr(STRICT, "__buffer__", refuse, raising=False)
    yield array_api_strict
    assert uploads


def check_exact(solver, shape, place):
    values = (decaying(*shape) + 1e3).astype(np.float32)
    source = place(values)
    with small_blocks(2**16):
        pca = PCA(6, solver=solver, standardize=True, device="cuda").fit(source)
    assert_exact(pca, values, standardize=True)
    scores = np.asarray(pca.transform(source))
    np.testing.assert_allclose(scores.var(axis=0, ddof=1), pca.explained_variance_, rtol=1e-5)


@pytest.mark.parametrize("shape", [(700, 200), (90, 900)])
def test_every_solver_is_exact(solver, shape):
    check_exact(solver, shape, np.asarray)


@pytest.mark.parametrize("library", ["cupy"], indirect=True)
@pytest.mark.parametrize("shape", [(700, 200), (90, 900)])
def test_data_on_the_gpu_or_sparse_is_exact_and_left_as_it_was(library, solver, shape):
    held = []

    def on_device(values):
        held.extend([values, library.asarray(values)])
        return held[1]

    def in_blocks(values):
        return da.from_array(values, (100, 150)).map_blocks(library.asarray)

    for place in (on_device, in_blocks, scipy.sparse.csr_array):
        check_exact(solver, shape, place)
    np.testing.assert_array_equal(held[1].get(), held[0])


def test_blocks_are_kept_only_as_far_as_the_gpu_has_room(monkeypatch):
    values = decaying(4000, 2000)
    monkeypatch.setattr(gpu, "free_bytes", lambda: values.nbytes // 2)
    pca = PCA(3, solver="randomized", device="cuda")
    assert pca.plan(values).memory_bytes <= values.nbytes // 2
    assert_exact(pca.fit(values[:, :200]), values[:, :200])


def test_sample_weights_count_as_copies(solver):
    values, copies = decaying(90, 30), np.arange(90) % 3
    pca = PCA(4, solver=solver, device="cuda").fit(values, sample_weight=copies)
    assert_exact(pca, np.repeat(values, copies, axis=0))


def test_a_steep_spectrum_keeps_its_smallest_values(solver):
    singular = np.geomspace(1, 1e-10, 40)
    pca = PCA(solver=solver, device="cuda").fit(with_spectrum(singular, 400, 40))
    np.testing.assert_allclose(pca.singular_values_, singular, rtol=5e-7, atol=1e-15)


@pytest.mark.parametrize("chunks", [{"time": 10}, {"lon": 4}])
@pytest.mark.slow
def test_a_masked_weighted_store_with_anomalies_fits_as_on_the_cpu(
    library, tmp_path, solver, chunks
):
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
    assert library.__name__.encode() not in pickle.dumps(pca)


def test_batches_equal_one_fit():
    values = decaying(600, 50)
    pca = PCA(4, device="cuda").fit(values[:200])
    assert_exact(pca.partial_fit(values[200:400]).partial_fit(values[400:]), values)


def test_gaps_are_located():
    values = decaying(50, 5)
    values[7, 2] = np.nan
    with pytest.raises(PCADistError, match="sample 7, feature 2"):
        PCA(2, device="cuda").fit(values)
