"""What lets one kernel serve NumPy and CuPy: off the host, it keeps to the array API standard."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any, TypeAlias, cast

import numpy as np
import scipy.sparse
from array_api_compat import array_namespace
from numpy.typing import DTypeLike, NDArray

# A NumPy array, or inside a kernel that runs on a GPU a CuPy array, which has no types.
Array: TypeAlias = NDArray[Any] | Any
# The values of a block: an Array, or one of SciPy's sparse arrays, which have no types.
DenseOrSparse: TypeAlias = Any
# Some samples or features by their numbers: a slice if they follow each other.
Positions: TypeAlias = slice | Array

EPS32 = float(np.finfo(np.float32).eps)
EPS64 = float(np.finfo(np.float64).eps)
# Their arrays stay where they are. Any other is read through NumPy.
DEVICE_LIBRARIES = ("cupy",)


def namespace(array: Array) -> Any:
    """The module that holds the functions for this array."""
    library = type(array).__module__.partition(".")[0]
    return array_namespace(array) if library in DEVICE_LIBRARIES else np


def raising_on_failure() -> AbstractContextManager[Any]:
    """Within this, a factorisation that fails raises `LinAlgError`, as NumPy's always do. CuPy's
    would return what they had got to, which may well be finite."""
    has_cupy = sys.modules.get("cupy") is not None
    return import_module("cupyx").errstate(linalg="raise") if has_cupy else nullcontext()


def to_host(array: Array) -> Array:
    return array if namespace(array) is np else cast(Any, array).get()


def dense(values: DenseOrSparse) -> Array:
    return values.toarray() if scipy.sparse.issparse(values) else values


def cast_like(values: Array, other: Array) -> Array:
    """`values` with the dtype of `other`, on its device."""
    return namespace(other).asarray(values, dtype=other.dtype)


def as_dtype(values: Array, dtype: DTypeLike, copy: bool = False) -> Array:
    """The values in a NumPy `dtype`, on their own device."""
    xp = namespace(values)
    return xp.astype(values, dtype if xp is np else getattr(xp, np.dtype(dtype).name), copy=copy)


def is_single(values: Array) -> bool:
    return bool(values.dtype == namespace(values).float32)


def conjugate(values: Array) -> Array:
    """The complex conjugate. Real values, which are all that a GPU is given, stay as they are."""
    return values.conj() if isinstance(values, np.ndarray) and values.dtype.kind == "c" else values


def adjoint(matrix: Array) -> Array:
    return conjugate(matrix).T


def slabs(length: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, length)) for start in range(0, length, step))


def slab_length(block: Array, on_cpu: int) -> int:
    """The rows in a slab: few for a processor's cache, and the whole block for a GPU."""
    return on_cpu if namespace(block) is np else max(1, int(block.shape[0]))


def is_scratch(values: Array) -> bool:
    """Whether a kernel may overwrite a block. Readers mark shared memory as read-only."""
    return namespace(values) is not np or bool(values.flags.writeable)


def safe_divide(top: Array | float, bottom: Array | float, otherwise: float = 0.0) -> Array:
    """`top / bottom` on the host, and `otherwise` where `bottom` is zero."""
    zero = bottom == 0
    return np.where(zero, otherwise, top / np.where(zero, 1, bottom))


def read_only(values: Array) -> Array:
    """A view that cannot be written to. On a GPU, which has no such flag, a copy."""
    if isinstance(values, np.ndarray):
        values = values.view()
        values.flags.writeable = False
        return values
    return values if namespace(values) is np else values.copy()


def rows_of(values: DenseOrSparse, rows: Positions) -> Array:
    """Some rows, dense and on the host. Of a NumPy array, a slice gives a view."""
    if isinstance(rows, slice) or namespace(values) is np:
        return to_host(dense(values[rows, :]))
    xp = namespace(values)
    return to_host(xp.take(values, xp.asarray(rows), axis=0))


def numbers(index: Positions) -> Array:
    """Positions as an array of integers."""
    return np.arange(index.start, index.stop) if isinstance(index, slice) else index


def gathered(vectors: Array, active: Array) -> Array:
    """Only the columns where `active` holds. If it always does, no copy is made."""
    xp = namespace(vectors)
    return vectors if active.all() else xp.take(vectors, xp.asarray(np.flatnonzero(active)), axis=1)


def spread(vectors: Array, active: Array, dtype: DTypeLike = np.float64) -> Array:
    """The way back from `gathered`, with zeros in the other columns."""
    xp, vectors = namespace(vectors), as_dtype(vectors, dtype)
    if active.all():
        return vectors
    full = xp.zeros((vectors.shape[0], len(active)), dtype=vectors.dtype)
    full.T[xp.asarray(active)] = vectors.T
    return full
