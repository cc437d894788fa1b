"""What lets one kernel serve NumPy and CuPy arrays."""

import sys
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

# A NumPy array, or a CuPy array inside a kernel that runs on a GPU.
Array: TypeAlias = Any

EPS32 = float(np.finfo(np.float32).eps)
EPS64 = float(np.finfo(np.float64).eps)


def namespace(array: Array) -> Any:
    """The module that holds the functions for this array."""
    return sys.modules["cupy"] if type(array).__module__.startswith("cupy") else np


def to_host(array: Array) -> Array:
    return array if namespace(array) is np else array.get()


def like(values: Array, other: Array) -> Array:
    """`values` with the dtype of `other`, on its device."""
    return namespace(other).asarray(values, dtype=other.dtype)


def slabs(length: int, step: int) -> Iterator[slice]:
    return (slice(start, start + step) for start in range(0, length, step))


def slab_length(block: Array, on_cpu: int) -> int:
    """Short slabs suit a processor's cache. A GPU is better off with the whole block at once."""
    return on_cpu if namespace(block) is np else max(1, len(block))


def is_scratch(values: Array) -> bool:
    """Whether a kernel may overwrite a block. Readers mark shared memory as read-only."""
    return bool(getattr(values.flags, "writeable", True))


def quotient(top: Array, bottom: Array, otherwise: float = 0.0) -> Array:
    """`top / bottom` on the host, and `otherwise` where `bottom` is zero."""
    zero = bottom == 0
    return np.where(zero, otherwise, top / np.where(zero, 1, bottom))
