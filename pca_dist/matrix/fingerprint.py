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
    _ByValue(SimpleNamespace(write=digest.update)).dump(values)
    return digest.hexdigest()[:32]


class _ByValue(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out what differs between a value that was computed and one that was loaded."""

    def persistent_id(self, value: object) -> object:
        """Pickle would tell an array or a text that it has met from an equal one."""
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            digest = hashlib.sha256(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            return f"{value.dtype.str} {value.shape} {digest.hexdigest()}".encode()
        return repr(value).encode() if isinstance(value, str | np.dtype | np.generic) else None

    def reducer_override(self, value: Any) -> Any:
        """A dataclass is the fields that it compares, without its cached properties."""
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            held = [
                getattr(value, field.name) for field in dataclasses.fields(value) if field.compare
            ]
            return tuple, ([type(value), *held],)
        return super().reducer_override(value)


@functools.cache
def code_stamps() -> list[int]:
    """Functions are pickled by name, so an upgrade has to show in another way."""
    return [file_stamp(str(path)) for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
