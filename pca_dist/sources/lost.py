"""Tell a lost chunk from one that was left out because it held only the fill value.

Zarr stores neither. The difference shows in the stored chunks of the same features: 0 is ordinary
among rain, counts and black borders, and foreign among temperatures in kelvin. A plan reads no
values, so the reader decides when it is first asked for such a chunk, wherever it then runs.

A *tile* is the features of one chunk, and its *column* is its chunks along the samples.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.evidence import FillEvidence
from pca_dist.sources.readers import Axes, Reader, Region, chunks_holding, picked, with_item

_UNJUDGED, _LOST, _ORDINARY_IN_TILES, _ORDINARY = range(4)
# Reading stops as soon as the fill value is seen to be ordinary, and at the latest after so much.
_MOST_CHUNKS, _MOST_VALUES = 512, 2**27
_NEIGHBOURS = 8
# Absent samples in so many separate places, and in this share of the chunks, are a habit of the
# data, as dry days are. Accidents are rarer.
_HABIT_RUNS, _HABIT_SHARE = 5, 0.05


class LostChunkGuard:
    """A reader that refuses lost chunks, once `watch` has told it which axes count samples."""

    def __init__(
        self, reader: Reader, edges: tuple[Array, ...], absent: Array, fill: float, subject: str
    ) -> None:
        self._reader, self._edges, self._absent = reader, edges, absent
        self._fill, self._subject = fill, subject
        self.excused = np.zeros(absent.shape, bool)  # chunks whose samples are left out anyway
        self._axis: int | None = None  # along which the columns run

    def watch(self, sample_axes: list[int]) -> None:
        """Begin to refuse lost chunks. This holds for all the slices that share the guard."""
        if self._axis is not None or not sample_axes:
            return
        counts = self._absent.shape
        axis = max(sample_axes, key=lambda axis: (counts[axis] > 1, self._edges[axis][-1]))
        self._feature_axes = tuple(a for a in range(len(counts)) if a not in sample_axes)
        whole = self._absent.all(axis=self._feature_axes, keepdims=True)
        self._whole = np.broadcast_to(whole, counts) if whole.any() else None
        self._verdicts = np.full(with_item(counts, axis, 1), _UNJUDGED, np.int8)
        self._axis = axis

    def __getstate__(self) -> dict[str, object]:
        """Without the verdicts, so that what a guard pickles to does not depend on its use."""
        fresh = {} if self._axis is None else {"_verdicts": np.full_like(self._verdicts, _UNJUDGED)}
        return vars(self) | fresh

    def __getitem__(self, region: Region) -> Array:
        box = map(chunks_holding, region, self._edges)
        if lost := self._lost([np.arange(along.start, along.stop) for along in box]):
            raise self._error(lost[0])
        return self._reader[region]

    def lost_at(self, positions: list[Array], refuse: bool) -> Array:
        """For another reader: which of these positions, one array an axis, lie in lost chunks."""
        pairs = zip(self._edges, positions, strict=True)
        numbers = tuple(np.searchsorted(ends, at, "right") - 1 for ends, at in pairs)
        if not (lost := self._lost(list(map(np.unique, numbers)))):
            return np.False_
        if refuse:
            raise self._error(lost[0])
        marked = np.zeros(self._absent.shape, bool)
        marked[tuple(np.transpose(lost))] = True
        return marked[numbers]

    def refuse_lost(self) -> None:
        """Raise now if any chunk is lost, for an array that another library will read."""
        if lost := self._lost(list(map(np.arange, self._absent.shape))):
            raise self._error(lost[0])

    def _lost(self, numbers: list[Array]) -> list[tuple[int, ...]]:
        """The lost chunks among those that have these numbers along each axis."""
        if (axis := self._axis) is None:
            return []
        box = np.ix_(*numbers)
        places = np.argwhere(self._absent[box] & ~self.excused[box])
        chunks = (tuple(map(int, map(np.take, numbers, place))) for place in places)
        return [chunk for chunk in chunks if self._is_lost(chunk, axis)]

    def _is_lost(self, chunk: tuple[int, ...], axis: int) -> bool:
        tile = with_item(chunk, axis, 0)
        if self._verdicts[tile] == _UNJUDGED:
            self._verdicts[tile] = self._judge(tile, axis)
        needed = _ORDINARY if self._holds_whole_samples(chunk) else _ORDINARY_IN_TILES
        return bool(self._verdicts[tile] < needed)

    def _holds_whole_samples(self, chunk: tuple[int, ...]) -> bool:
        return self._whole is not None and bool(self._whole[chunk])

    def _error(self, chunk: tuple[int, ...]) -> DataError:
        ranges = ", ".join(f"{at.start}:{at.stop}" for at in self._region(chunk))
        skip = ", or, on the store itself, 'skip' to leave its samples out"
        return DataError(
            f"Chunk {'/'.join(map(str, chunk))} of {self._subject}, which holds [{ranges}], is "
            f"lost: the store lacks it, so it would read as {self._fill:g} throughout, and the "
            "stored values there are not like that. Write it again, select other samples, or set "
            f"unwritten='fill' to accept the value{skip * self._holds_whole_samples(chunk)}."
        )

    def _judge(self, tile: tuple[int, ...], axis: int) -> int:
        """The verdict on the absent chunks of a column. It does not depend on who asks first."""
        column: tuple[int | slice, ...] = with_item(tile, axis, slice(None))
        absent = self._absent[column]
        whole = np.zeros_like(absent) if self._whole is None else self._whole[column]
        if absent.all():  # land, or a border: nothing else was ever stored there
            return _LOST if whole.all() else _ORDINARY
        runs = np.count_nonzero(np.diff(whole.astype(np.int8), prepend=0) > 0)
        blanks_need_proof = 0 < runs < max(_HABIT_RUNS, _HABIT_SHARE * len(whole))
        evidence, witnesses = FillEvidence(self._fill), _nearest_stored(absent)
        for values in self._samples(tile, axis, witnesses):
            evidence.add(values)
            if evidence.is_conclusive and (evidence.has_blank_samples or not blanks_need_proof):
                return _ORDINARY
        if evidence.is_ordinary:
            in_doubt = blanks_need_proof and not evidence.has_blank_samples
            return _ORDINARY_IN_TILES if in_doubt else _ORDINARY
        tiles = np.flatnonzero(absent & ~whole)[:3].tolist()
        is_border = not evidence.is_foreign and any(
            self._reaches_neighbours(with_item(tile, axis, at), axis, witnesses[0]) for at in tiles
        )
        return _ORDINARY_IN_TILES if is_border else _LOST

    def _samples(self, tile: tuple[int, ...], axis: int, numbers: list[int]) -> Iterator[Array]:
        """These chunks of a column, each as samples by features, until enough have been read."""
        values_read = 0
        for number in numbers:
            values = self._reader[self._region(with_item(tile, axis, number))]
            yield np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
            values_read += values.size
            if values_read > _MOST_VALUES:
                return

    def _reaches_neighbours(self, chunk: tuple[int, ...], axis: int, usual: int) -> bool:
        """Whether the fill value also covers a side of a stored chunk nearby, in these samples but
        not in those of chunk `usual`. So it does where only some images have a wide border."""
        across = tuple(
            slice(None) if a in self._feature_axes else slice(at, at + 1)
            for a, at in enumerate(chunk)
        )
        stored = np.argwhere(~self._absent[across]) + [along.start or 0 for along in across]
        nearest = np.argsort(np.abs(stored - chunk).sum(axis=1), kind="stable")[:_NEIGHBOURS]
        return any(
            self._blank_sides(neighbour) - self._blank_sides(with_item(neighbour, axis, usual))
            for neighbour in map(tuple, stored[nearest].tolist())
        )

    def _blank_sides(self, chunk: tuple[int, ...]) -> set[tuple[int, int]]:
        values = self._reader[self._region(chunk)]
        sides = ((axis, end) for axis in self._feature_axes for end in (0, -1))
        return {(axis, end) for axis, end in sides if (values.take(end, axis) == self._fill).all()}

    def _region(self, chunk: tuple[int, ...]) -> Region:
        pairs = zip(self._edges, chunk, strict=True)
        return tuple(slice(int(ends[at]), int(ends[at + 1])) for ends, at in pairs)


@dataclass(frozen=True)
class Suspects:
    """The way from a field, which may be a part of a stored array, to that array's guard."""

    guard: LostChunkGuard
    axes: Axes  # for each dimension of the field, the array's axis
    chunks: tuple[Array, ...]  # for each axis of the array, which of its chunks the field has

    @classmethod
    def of(cls, guard: LostChunkGuard) -> "Suspects":
        """Make the way from a field that is the whole array."""
        counts = guard.excused.shape
        return cls(guard, tuple(range(len(counts))), tuple(map(np.arange, counts)))

    def watch(self, sample_axes: list[int]) -> None:
        """Have lost chunks refused. A single sample is judged along the axes it was cut from."""
        stored = [axis for axis in map(self.axes.__getitem__, sample_axes) if axis is not None]
        self.guard.watch(stored or [a for a in range(len(self.chunks)) if a not in self.axes])

    def excuse(self, marked: Array) -> None:
        """Let the marked chunks of the field be read, lost or not."""
        places = dict(zip(self.axes, np.nonzero(marked), strict=True))
        if marked.any():
            index = tuple(chunks[places.get(axis, 0)] for axis, chunks in enumerate(self.chunks))
            self.guard.excused[index] = True

    def selected(self, kept: list[Array]) -> "Suspects":
        """With only these chunks along each dimension of the field."""
        by_axis = dict(zip(self.axes, kept, strict=True))
        chunks = (numbers[by_axis.get(a, slice(None))] for a, numbers in enumerate(self.chunks))
        return replace(self, chunks=tuple(chunks))

    def arranged(self, axes: Axes) -> "Suspects":
        """With dimensions of length one added to the field, or dropped from it."""
        return replace(self, axes=picked(self.axes, axes, None))


def _nearest_stored(absent: Array) -> list[int]:
    """A column's stored chunks, those beside absent ones first: rain is scarce near a dry spell."""
    gaps, stored = np.flatnonzero(absent), np.flatnonzero(~absent)
    after = np.searchsorted(gaps, stored)
    distance = np.minimum(*(abs(gaps.take(at, mode="clip") - stored) for at in (after - 1, after)))
    return list(stored[np.argsort(distance, kind="stable")[:_MOST_CHUNKS]].tolist())
