"""What is particular to CuPy, on stand-ins that behave as its source does."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr

from pca_dist import PCA
from pca_dist.linalg import arrays
from pca_dist.linalg.orthogonal import triangular_factor
from pca_dist.matrix import gpu
from tests.oracles import assert_exact, decaying


class DeviceArray:
    """Has only what planning needs, and like CuPy's refuses to become NumPy's."""

    __module__ = "cupy"

    def __init__(self, shape):
        self.shape, self.ndim, self.dtype = shape, len(shape), np.dtype(np.float32)

    def __array_function__(self, *_):
        raise TypeError("a device array was used")

    __array__ = __array_ufunc__ = __array_function__


def sparse_on_gpu(base):
    """A class as in cupyx.scipy.sparse, with the base `spmatrix` or `sparray`."""
    module = {"__module__": "cupyx.scipy.sparse._base"}

    class Csr(type(base, (), module)):
        __module__ = "cupyx.scipy.sparse._csr"

        def __init__(self, values):
            self._values = scipy.sparse.csr_array(values)
            self.shape, self.ndim, self.dtype = values.shape, 2, values.dtype

        def __getitem__(self, index):
            return Csr(self._values[index])

        def get(self):
            return self._values.copy()

    return Csr


@pytest.mark.parametrize("base", ["spmatrix", "sparray"])
@pytest.mark.parametrize("in_blocks", [False, True])
def test_sparse_input_on_a_gpu_is_exact(base, in_blocks):
    values, kind = decaying(60, 12), sparse_on_gpu(base)
    values[np.random.default_rng(0).random(values.shape) < 0.7] = 0
    blocks = da.from_array(values, (20, 12)).map_blocks(kind, meta=kind(values[:0, :0]))
    assert_exact(PCA(3).fit(blocks if in_blocks else kind(values)), values)


@pytest.mark.parametrize("labelled", [False, True])
def test_input_on_a_gpu_is_planned_within_the_gpus_memory(monkeypatch, labelled):
    monkeypatch.setattr(arrays, "array_namespace", lambda _: SimpleNamespace())
    monkeypatch.setattr(gpu, "free_bytes", lambda: 2**26)
    values = DeviceArray((400_000, 100))
    source = xr.DataArray(values, dims=("time", "place")) if labelled else values
    data = PCA(3).prepare(source)
    assert data.is_on_gpu
    assert PCA(3).plan(data).memory_bytes <= 2**26


def test_a_cholesky_that_fails_silently_is_noticed(monkeypatch):
    """Unless it is within `errstate`, CuPy returns a finite factor whose last part is wrong."""
    states = ["ignore"]

    @contextmanager
    def errstate(linalg):
        states.append(linalg)
        try:
            yield
        finally:
            states.pop()

    def failing(gram):
        if states[-1] == "raise":
            raise np.linalg.LinAlgError("Error reported by dpotrf in cuSOLVER")
        return np.tril(gram)

    rows = np.random.default_rng(0).standard_normal((30, 4))
    rows[:, 3] = rows[:, 0]
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "cupyx", SimpleNamespace(errstate=errstate))
    monkeypatch.setattr(np.linalg, "cholesky", failing)
    factor, _ = triangular_factor(rows, 1e-6)
    np.testing.assert_allclose(factor.T @ factor, rows.T @ rows, atol=1e-12)
