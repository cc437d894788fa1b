"""One input variable as the rest of the package sees it, whatever its format."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from pca_dist.errors import DataError, DataTypeError
from pca_dist.linalg.arrays import Array, namespace
from pca_dist.sources.lost import Suspects
from pca_dist.sources.readers import SPARE_VALUES, Edges, Leading, Window
from pca_dist.sources.stamps import Stamps

MAX_CHUNKS = 5_000_000


@dataclass(frozen=True)
class Field:
    """Building one reads no values."""

    name: str | None
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    edges: tuple[Edges, ...]
    values: Any  # a Dask array, or anything that returns an array when indexed with a Region
    attrs: dict[str, Any] = field(default_factory=dict)
    density: float | None = None  # the share of entries stored, if sparse
    fill: float = math.nan  # what a part that was never written reads as
    absent: Array | None = None  # bool, for each chunk: the store lacks it. None if it lacks none
    stored_chunk: int = 0  # after a selection, the values decoded for a chunk of the original
    suspects: Suspects | None = None  # leads to the guard against lost chunks, if it has one
    stamps: Stamps | None = None  # of the files that hold it, if the store can tell

    def __post_init__(self) -> None:
        subject = "The data" if self.name is None else f"Variable {self.name!r}"
        if self.dtype.kind == "c":
            raise DataTypeError(
                f"Complex data not supported: {subject} has dtype {self.dtype}. Pass the real and "
                "imaginary parts as separate features."
            )
        if self.dtype.kind not in "biuf":
            raise DataTypeError(
                f"{subject} holds text, dates or objects (dtype {self.dtype}), not numbers. "
                "Convert it, or choose a numeric variable."
            )

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    @property
    def chunk_values(self) -> int:
        """The most that are decoded at once."""
        lengths = (int(np.diff(edges).max(initial=1)) for edges in self.edges if edges is not None)
        return max(self.stored_chunk, math.prod(lengths))

    @property
    def is_dask(self) -> bool:
        return isinstance(self.values, da.Array)

    @property
    def on_gpu(self) -> bool:
        held = self.values._meta if self.is_dask else getattr(self.values, "array", None)
        return namespace(held) is not np

    def with_leading(self, dim: str) -> "Field":
        """With one more dimension, of length one."""
        values = self.values[None] if self.is_dask else Leading(self.values)
        absent = None if self.absent is None else self.absent[None]
        return replace(
            self,
            dims=(dim, *self.dims),
            shape=(1, *self.shape),
            edges=(np.array([0, 1]), *self.edges),
            values=values,
            absent=absent,
            suspects=self.suspects and self.suspects.with_leading(),
            stamps=self.stamps and self.stamps.with_leading(),
        )

    def selected(self, positions: dict[str, Array]) -> "Field":
        """Only these ascending positions along the named dimensions."""
        picks = [positions[d] if d in positions else np.arange(n) for d, n in self.sizes.items()]
        values, stamps = self.values, self.stamps and self.stamps.selected(picks)
        if self.is_dask:
            for axis, pick in enumerate(picks):
                index = pick if _has_holes(pick) else slice(int(pick[0]), int(pick[-1]) + 1)
                values = values[(slice(None),) * axis + (index,)]
            return replace(
                self,
                shape=values.shape,
                edges=dask_edges(values),
                values=values,
                stored_chunk=self.chunk_values,
                stamps=stamps,
            )
        ends: list[Array] = [
            None if edges is None else np.searchsorted(pick, edges)
            for edges, pick in zip(self.edges, picks, strict=True)
        ]
        absent, suspects = self.absent, self.suspects
        if absent is not None:
            kept = [np.diff(along) > 0 for along in ends]
            absent, suspects = absent[np.ix_(*kept)], suspects and suspects.selected(kept)
        return replace(
            self,
            shape=tuple(map(len, picks)),
            edges=tuple(None if own is None else np.unique(own) for own in ends),
            values=Window(values, picks, self.edges, self.density or 1.0),
            stored_chunk=self.chunk_values + SPARE_VALUES * any(map(_has_holes, picks)),
            absent=absent,
            suspects=suspects,
            stamps=stamps,
        )


@dataclass(frozen=True)
class Source:
    """The chosen variables of an input, with its labels."""

    fields: tuple[Field, ...]
    labels: xr.Dataset | None = None  # coordinates and unchosen variables; None for a plain array
    location: str | None = None
    lazy: bool = False  # whether the values are elsewhere than in this process's memory
    xarray_out: bool = False  # whether answers about it should be xarray objects
    staged: bool = False  # whether the values are a copy in memory, so that no pass reads the store

    def stamped(self, stamp: int) -> "Source":
        """With one stamp for the whole of each field that has no finer ones."""
        fields = (replace(f, stamps=f.stamps or Stamps.single(f.shape, stamp)) for f in self.fields)
        return replace(self, fields=tuple(fields))


def regular_edges(size: int, chunk: int) -> Array:
    return np.append(np.arange(0, size, max(chunk, 1)), size)


def check_chunk_count(counts: tuple[int, ...], subject: str) -> None:
    if math.prod(counts) > MAX_CHUNKS:
        raise DataError(
            f"{subject} has {math.prod(counts):,} chunks, and the limit is {MAX_CHUNKS:,}. "
            "Write it with larger chunks (10 to 100 MB each is best)."
        )


def dask_edges(array: da.Array) -> tuple[Edges, ...]:
    return tuple(np.unique(np.cumsum((0, *chunks))) for chunks in array.chunks)


def _has_holes(positions: Array) -> bool:
    return bool(positions[-1] - positions[0] >= len(positions))
