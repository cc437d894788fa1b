"""A digest of what a pass computes: its data, its kernels and the code that they run."""

import dataclasses
import functools
import hashlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np

from pca_dist.matrix.matrix import Matrix
from pca_dist.sources.stamps import UNSTAMPED, file_stamp


def is_identifiable(matrix: Matrix) -> bool:
    """Whether stamps would show that its values have changed, and it is read from its files."""
    source = matrix.source
    if source.location is None or source.staged or matrix.has_dask:
        return False
    return all(f.stamps is not None and UNSTAMPED not in f.stamps.values for f in source.fields)


def fingerprint(*values: object) -> str:
    """Equal only for equal values. Equal values may rarely differ, which costs only time."""
    digest = hashlib.sha256()
    pickler = _ByValue(SimpleNamespace(write=digest.update))
    pickler.fast = True  # no references back, which would tell a copy from its original
    pickler.dump(values)
    return digest.hexdigest()[:32]


class _ByValue(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Leave out what depends on use: cached properties, and the layout of an array."""
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            held = [getattr(value, field.name) for field in dataclasses.fields(value)]
            return tuple, ([type(value), *held],)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            digest = hashlib.sha256(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            return tuple, ([value.dtype.str, value.shape, digest.digest()],)
        return super().reducer_override(value)


@functools.cache
def code_stamps() -> list[int]:
    """Functions are pickled by name, so an upgrade has to show in another way."""
    return [file_stamp(str(path)) for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
