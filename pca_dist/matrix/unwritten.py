"""What the absent chunks of a Zarr store mean for its samples."""

from typing import cast

import numpy as np

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.source import Field

# Runs of samples are (count, 2) arrays of their starts and stops, so they take next to no memory.
NO_RUNS = np.zeros((0, 2), int)


def find_unwritten(
    fields: tuple[Field, ...], sizes: dict[str, int], policy: str
) -> tuple[Array, int]:
    """Apply the policy for absent chunks. Returns the runs of samples that are left out, and the
    count of other absent chunks, which read as the fill value. Reads no values.

    Unless the policy is "fill", the fields' readers will from now on refuse each such chunk that
    is lost (see `lost`). Only samples that are still to be written can be refused at once.
    """
    skipped, chunks = NO_RUNS, 0
    for field in fields:
        axes = [field.dims.index(dim) for dim in sizes]
        if policy != "fill":
            if field.suspects:
                field.suspects.watch(axes)
            for watch in field.upstream:
                watch(list(sizes))
        if field.absent is None:
            continue
        others = tuple(axis for axis in range(len(field.dims)) if axis not in axes)
        whole = field.absent.all(axis=others, keepdims=True)
        chunks += int(field.absent.sum())
        if np.isnan(field.fill) or policy == "skip":
            left_out = field.absent & whole
            if whole.any():
                skipped = joined_runs(skipped, _samples_in(whole, field, axes))
            chunks -= int(left_out.sum())
            if field.suspects:
                field.suspects.excuse(left_out)
        elif policy == "error" and _is_unfinished(whole, axes):
            raise DataError(
                f"Samples {describe_runs(_samples_in(whole, field, axes))} (counted from 0) lie "
                f"in chunks that the store does not hold. Zarr reads those as {field.fill:g}, so "
                "lost data and real data of that value look alike. Finish writing the store, or "
                "set unwritten='fill' to accept the value, or 'skip' to leave them out."
            )
    return skipped, chunks


def _samples_in(chunks: Array, field: Field, axes: list[int]) -> Array:
    """The runs of samples that lie in marked chunks. `axes` count the samples."""
    for axis in axes[:-1]:
        edges: Array = field.edges[axis]
        chunks = chunks.repeat(np.diff(edges), axis=axis)
    edges = cast(Array, field.edges[axes[-1]]) if axes else np.arange(2)
    marked = np.moveaxis(chunks, axes, range(len(axes))).reshape(-1)
    lines, places = np.divmod(runs_of(marked), len(edges) - 1)
    return lines * edges[-1] + edges[places]


def _is_unfinished(whole: Array, axes: list[int]) -> bool:
    """Whether the store ends in more absent samples than it lacks in a row anywhere before."""
    for axis in axes:
        others = tuple(other for other in range(whole.ndim) if other != axis)
        is_blank = np.all(whole, axis=others)
        gaps = np.diff(np.flatnonzero(~is_blank), prepend=-1, append=len(is_blank)) - 1
        if gaps[-1] > gaps[:-1].max(initial=0):
            return True
    return bool(whole.size and whole.all())


def runs_of(flags: Array) -> Array:
    """The runs of True in a mask."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def runs_at(positions: Array) -> Array:
    """The runs that these positions make."""
    return joined_runs(NO_RUNS, np.asarray(positions, int)[:, None] + [0, 1])


def joined_runs(first: Array, second: Array) -> Array:
    """The union of two sets of runs."""
    starts, stops = np.sort(np.concatenate([first, second]), axis=0).T
    apart = np.flatnonzero(starts[1:] > stops[:-1])
    return np.column_stack(
        [np.append(starts[:1], starts[apart + 1]), np.append(stops[apart], stops[-1:])]
    )


def in_runs(runs: Array, positions: Array) -> Array:
    """Whether each position lies in a run."""
    return np.searchsorted(runs.ravel(), positions, side="right") % 2 == 1


def first_and_last(runs: Array) -> list[list[int]]:
    """The first and the last sample of each run, which is how runs are saved."""
    return list((runs - [0, 1]).tolist())


def describe_runs(runs: Array) -> str:
    parts = [
        f"{first} to {last}" if first != last else str(first)
        for first, last in first_and_last(runs[:8])
    ]
    return ", ".join(parts) + (f" and {len(runs) - 8} more ranges" if len(runs) > 8 else "")
