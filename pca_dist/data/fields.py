"""One input variable as the rest of the package sees it, whatever its format."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import scipy.sparse
import xarray as xr

from pca_dist.errors import DataError, DataTypeError
from pca_dist.linalg.arrays import Array

Region: TypeAlias = tuple[slice, ...]
# Where a dimension's chunks begin and end, or None if it can be cut anywhere at no cost.
Edges: TypeAlias = Array | None

MAX_CHUNKS = 5_000_000


@dataclass(frozen=True)
class Absent:
    """The chunks that a Zarr store does not hold, and that read as its fill value."""

    chunks: Array  # bool, one per chunk
    fill: float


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
    absent: Absent | None = None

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
    def is_dask(self) -> bool:
        return isinstance(self.values, da.Array)

    def with_leading(self, dim: str) -> "Field":
        """With one more dimension, of length one."""
        values = self.values[None] if self.is_dask else _Leading(self.values)
        absent = self.absent and replace(self.absent, chunks=self.absent.chunks[None])
        shape, edges = (1, *self.shape), (np.array([0, 1]), *self.edges)
        return replace(
            self, dims=(dim, *self.dims), shape=shape, edges=edges, values=values, absent=absent
        )

    def selected(self, positions: dict[str, Array]) -> "Field":
        """Only these ascending positions along the named dimensions."""
        picks = [positions.get(dim, np.arange(size)) for dim, size in self.sizes.items()]
        owners = [
            None if edges is None else np.searchsorted(edges, pick, side="right") - 1
            for edges, pick in zip(self.edges, picks, strict=True)
        ]
        absent = self.absent
        if absent is not None:
            absent = replace(absent, chunks=absent.chunks[np.ix_(*map(np.unique, owners))])  # type: ignore[arg-type]
        values = self.values
        if self.is_dask:
            for axis, pick in enumerate(picks):
                whole = pick[-1] - pick[0] + 1 == len(pick)
                index = slice(int(pick[0]), int(pick[-1]) + 1) if whole else pick
                values = values[(slice(None),) * axis + (index,)]
            return replace(self, shape=values.shape, edges=dask_edges(values), values=values)
        return replace(
            self,
            shape=tuple(map(len, picks)),
            edges=tuple(None if owner is None else _changes(owner) for owner in owners),
            values=Window(values, picks, self.edges),
            absent=absent,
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


def _changes(values: Array) -> Array:
    return np.concatenate([[0], np.flatnonzero(np.diff(values)) + 1, [len(values)]])


@dataclass(frozen=True)
class _Leading:
    reader: Any

    def __getitem__(self, region: Region) -> Array:
        return self.reader[region[1:]][None]


@dataclass(frozen=True)
class Window:
    """A selection from a reader, which reads only the stretches that it needs."""

    reader: Any
    picks: list[Array]
    edges: tuple[Edges, ...]

    def __getitem__(self, region: Region) -> Array:
        return self._read([pick[part] for pick, part in zip(self.picks, region, strict=True)])

    def _read(self, picks: list[Array]) -> Array:
        """Reads the box around the picks, after halving it until that wastes little."""
        for axis, pick in enumerate(picks):
            if cut := _worthwhile_cut(pick, self.edges[axis]):
                halves = [
                    [*picks[:axis], half, *picks[axis + 1 :]] for half in np.split(pick, [cut])
                ]
                return join([self._read(half) for half in halves], axis)
        values = self.reader[tuple(slice(int(pick[0]), int(pick[-1]) + 1) for pick in picks)]
        for axis, pick in enumerate(picks):
            if values.shape[axis] != len(pick):
                values = values[(slice(None),) * axis + (pick - pick[0],)]
        return values


def _worthwhile_cut(pick: Array, edges: Edges) -> int:
    """Where to cut so as to pass over unwanted chunks or a long stretch, or 0. No chunk is cut."""
    owners = pick // 256 if edges is None else np.searchsorted(edges, pick, side="right")
    steps = np.diff(owners)
    skips = np.flatnonzero(steps > 1)
    if not len(skips) and pick[-1] - pick[0] >= 2 * len(pick):
        skips = np.flatnonzero(steps)
    return int(skips[len(skips) // 2]) + 1 if len(skips) else 0


def join(parts: list[Any], axis: int) -> Any:
    """Concatenate dense or sparse arrays. Any sparse part makes the whole sparse."""
    if len(parts) == 1:
        return parts[0]
    if any(map(scipy.sparse.issparse, parts)):
        stack = scipy.sparse.hstack if axis else scipy.sparse.vstack
        return stack([scipy.sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts, axis)
