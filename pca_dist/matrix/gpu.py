"""The only calls that are particular to CuPy."""

import importlib
import threading
from typing import Any

import numpy as np

from pca_dist.errors import ParameterError, require
from pca_dist.linalg.arrays import Array, namespace

_this_thread = threading.local()


def free_bytes() -> int:
    """What this process could still allocate on its GPU."""
    cupy = _cupy()
    if not cupy.cuda.is_available():
        raise ParameterError("device='cuda' needs an NVIDIA GPU, and none was found. Use 'cpu'.")
    return int(cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes())


def upload(values: Array) -> Array:
    """Copy a block on this thread's own stream, so that other threads' kernels run meanwhile."""
    if namespace(values) is not np:
        return values
    cupy, dtype = _cupy(), values.dtype.newbyteorder("=")
    pinned = importlib.import_module("cupyx").empty_pinned(values.shape, dtype)
    pinned[...] = values
    if not hasattr(_this_thread, "stream"):
        _this_thread.stream = cupy.cuda.Stream(non_blocking=True)
    stream, uploaded = _this_thread.stream, cupy.empty(values.shape, dtype)
    # The pool may hand out memory that kernels already queued are still to use.
    stream.wait_event(cupy.cuda.get_current_stream().record())
    uploaded.set(pinned, stream)
    stream.synchronize()
    return uploaded


def _cupy() -> Any:
    return require("cupy", "cuda", "device='cuda'")
