"""One input variable as the rest of the package sees it, whatever its format."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from pca_dist.errors import DataError, DataTypeError
from pca_dist.linalg.arrays import Array, namespace
from pca_dist.sources.lost import LostChunkGuard, Suspects
from pca_dist.sources.readers import (
    SPARE_VALUES,
    Arranged,
    Axes,
    Edges,
    Reader,
    Window,
    arranged,
    picked,
    with_item,
)
from pca_dist.sources.stamps import Stamps

MAX_CHUNKS = 5_000_000


@dataclass(frozen=True)
class SeveralSuspects:
    """The ways to the guards of a field that was joined from several arrays."""

    parts: tuple["Suspects | SeveralSuspects | None", ...]  # None for an array without a guard
    axis: int | None  # along which they follow each other
    ends: Array  # of each but the last, counted in chunks

    def watch(self, sample_axes: list[int]) -> None:
        for part in filter(None, self.parts):
            part.watch(sample_axes)

    def excuse(self, marked: Array) -> None:
        for part, own in zip(self.parts, np.split(marked, self.ends, self.axis or 0), strict=True):
            if part:
                part.excuse(own)

    def selected(self, kept: list[Array]) -> "Suspects | SeveralSuspects | None":
        axis = self.axis or 0
        pairs = zip(self.parts, np.split(kept[axis], self.ends), strict=True)
        left = [(part, own) for part, own in pairs if own.any()]
        parts = tuple(p and p.selected(list(with_item(kept, axis, own))) for p, own in left)
        ends = np.cumsum([own.sum() for _, own in left])[:-1]
        return parts[0] if len(parts) == 1 else SeveralSuspects(parts, axis, ends)

    def arranged(self, axes: Axes) -> "SeveralSuspects":
        parts = tuple(part and part.arranged(axes) for part in self.parts)
        return replace(self, parts=parts, axis=axes.index(self.axis) if self.axis in axes else None)


@dataclass(frozen=True)
class Field:
    """One variable: its layout, and a way to read it. Building one reads no values."""

    name: str | None
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    edges: tuple[Edges, ...]
    values: Any  # a Dask array or a Reader
    attrs: dict[str, Any] = field(default_factory=dict)
    density: float | None = None  # the share of entries stored, if sparse
    fill: float = math.nan  # what a part that was never written reads as
    absent: Array | None = None  # bool, for each chunk: the store lacks it. None if it lacks none
    stored_chunk: int = 0  # after a selection, the values decoded for a chunk of the original
    suspects: Suspects | SeveralSuspects | None = None  # leads to any guard against lost chunks
    stamps: Stamps | None = None  # of the files that hold it, if the store can tell
    streams: bool = False  # whether chunks of any size are decoded bit by bit, into the block
    # If it is computed from stored arrays: each starts one's guard, given the sample dimensions.
    upstream: tuple[Callable[[list[str]], None], ...] = ()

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

    @classmethod
    def of(
        cls,
        array: Array,
        name: str | None,
        dims: Iterable[Hashable],
        values: Reader,
        chunks: Iterable[int | None] | None = None,
        **rest: Any,
    ) -> "Field":
        """Describe an array. `chunks` are the lengths of its stored chunks, where it has any."""
        pairs = zip(array.shape, chunks or [None] * len(array.shape), strict=True)
        edges = tuple(None if n is None else regular_edges(size, n) for size, n in pairs)
        return cls(name, tuple(map(str, dims)), array.shape, array.dtype, edges, values, **rest)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    @property
    def chunk_values(self) -> int:
        """The most values that are decoded at once."""
        if self.streams:
            return SPARE_VALUES // 2
        lengths = (int(np.diff(edges).max(initial=1)) for edges in self.edges if edges is not None)
        return max(self.stored_chunk, math.prod(lengths))

    @property
    def is_dask(self) -> bool:
        return isinstance(self.values, da.Array)

    @property
    def on_gpu(self) -> bool:
        held = self.values._meta if self.is_dask else getattr(self.values, "array", None)
        return namespace(held) is not np

    def with_absent_chunks(self, absent: Array, fill: float, subject: str) -> "Field":
        """Note which chunks are absent. If they read as a number, guard against lost ones."""
        noted = replace(self, fill=float(fill), absent=absent if absent.any() else None)
        if noted.absent is None or np.isnan(fill):
            return noted
        guard = LostChunkGuard(self.values, self.edges, absent, self.dtype.type(fill), subject)
        return replace(noted, values=guard, suspects=Suspects.of(guard))

    def with_leading(self, dim: str) -> "Field":
        """With one more dimension in front, of length one."""
        return self._arranged((None, *range(len(self.dims))), dim)

    def without(self, dim: str) -> "Field":
        """Without a dimension of length one."""
        return self._arranged(tuple(a for a, name in enumerate(self.dims) if name != dim), dim)

    def transposed(self, dims: Iterable[str]) -> "Field":
        """With these dimensions, in this order. A reader must give one position of any other."""
        return self._arranged(tuple(map(self.dims.index, dims)), "")

    def _arranged(self, axes: Axes, new_dim: str) -> "Field":
        values, ndim = self.values, len(self.dims)
        return replace(
            self,
            dims=picked(self.dims, axes, new_dim),
            shape=picked(self.shape, axes, 1),
            edges=picked(self.edges, axes, np.array([0, 1])),
            values=arranged(values, axes) if self.is_dask else Arranged(values, ndim, axes),
            absent=None if self.absent is None else arranged(self.absent, axes),
            suspects=self.suspects and self.suspects.arranged(axes),
            stamps=self.stamps and self.stamps.arranged(axes),
        )

    def selected(self, positions: dict[str, Array]) -> "Field":
        """Only these ascending positions along the named dimensions."""
        picks = [positions[d] if d in positions else np.arange(n) for d, n in self.sizes.items()]
        values, absent, suspects = self.values, self.absent, self.suspects
        decoded = self.chunk_values
        if self.is_dask:
            for axis, pick in enumerate(picks):
                index = pick if _has_holes(pick) else slice(int(pick[0]), int(pick[-1]) + 1)
                values = values[(slice(None),) * axis + (index,)]
            edges = dask_edges(values)
        else:
            values = Window(values, picks, self.edges, self.density or 1.0)
            decoded += SPARE_VALUES * any(map(_has_holes, picks))
            ends: list[Array] = [
                None if along is None else np.searchsorted(pick, along)
                for along, pick in zip(self.edges, picks, strict=True)
            ]
            edges = tuple(None if along is None else np.unique(along) for along in ends)
            if absent is not None:
                kept = [np.diff(along) > 0 for along in ends]
                absent, suspects = absent[np.ix_(*kept)], suspects and suspects.selected(kept)
        return replace(
            self,
            shape=tuple(map(len, picks)),
            edges=edges,
            values=values,
            stored_chunk=decoded,
            absent=absent,
            suspects=suspects,
            stamps=self.stamps and self.stamps.selected(picks),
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
    local: bool = False  # whether only this machine can read the values, as of a temporary file
    files: dict[str, int] = field(default_factory=dict)  # their stamps, if it is in whole files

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
