"""The one rule, for every format, by which files that hold the same samples are refused.

Samples are known by their dates or ids, together with any label that tells stations or runs apart.
If two files have one such sample they overlap, whatever its values, which may have been revised.
Row numbers and barcodes recur by design, so with only those, or no labels, the values decide.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array, dense, slabs
from pca_dist.sources.coordinates import is_time
from pca_dist.sources.identifiers import (
    HASHED_AT_ONCE,
    hashes,
    is_id,
    is_revision,
    is_row_number,
    repeats_among,
)
from pca_dist.sources.readers import with_item
from pca_dist.sources.requests import concurrently
from pca_dist.sources.source import Field

_PROBED_ROWS, _FEWEST_NAMES = 1000, 10
# Labels that repeat within files, as the times of events do, also meet by chance between them.
# An overlap has this many times as many.
_BEYOND_CHANCE = 4
_COMPARED_ROWS, _GLANCED_FEATURES, _SPARSE_FEATURES = 4, 4, 256
_FEWEST_EQUAL_VALUES = 8
_MOST_COMPARED_RUNS, _SHORTEST_MEAN_RUN = 16, 8
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that the order of a key's labels matters


@dataclass(frozen=True)
class JoinedFiles:
    """A field that was joined from several files along `dim`, and its labels."""

    paths: Sequence[str]
    ends: Array  # 0, and where each file ends along `dim`
    field: Field
    labels: xr.Dataset
    dim: str

    @property
    def spans(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.ends.tolist()) if stop > start]

    def file_of(self, row: int) -> int:
        return int(np.searchsorted(self.ends, row, "right")) - 1

    def rest_of_file(self, row: int, most: int) -> slice:
        return slice(row, min(row + most, int(self.ends[self.file_of(row) + 1])))


def check_no_overlap(files: JoinedFiles, index: str | None = None, remedy: str = "") -> None:
    """Refuse files that hold the same samples. At most a few rows of each are read.

    `index` is a label that is known to name samples. `remedy` is for files that only seem to
    overlap.
    """
    if len(files.spans) < 2:
        return
    identifiers, others = _naming_labels(files, index)
    keys = None
    # Most files are cleared by their dates or ids alone, so the rest is hashed only if need be.
    for names in filter(None, (identifiers, others)):
        keys = _keys(files, names, keys)
        shared, by_chance = _shared_keys(keys, files.spans)
        if not len(shared):
            return
    if keys is not None and identifiers and len(shared) > _BEYOND_CHANCE * by_chance:
        raise _shared_samples(files, keys, shared, identifiers[0], remedy)
    for first, last in _copied_runs(files, keys):
        raise _overlap(files, first, last, "hold the same samples")


def check_no_repeated_append(files: JoinedFiles, index: str | None = None) -> None:
    """Refuse sorted dates or ids that step back to rows which are there already. One table may
    hold several runs over the same dates, so only equal values show that."""
    identifiers, others = _naming_labels(files, index)
    labels = files.labels.variables
    for name in [name for name in identifiers if labels[name].dtype.kind in "Miu"][:1]:
        order = labels[name].to_numpy()
        starts = np.flatnonzero(order[1:] < order[:-1]) + 1
        if not 0 < len(starts) < len(order) / _SHORTEST_MEAN_RUN:
            return
        runs = replace(files, ends=np.r_[0, starts, len(order)][: _MOST_COMPARED_RUNS + 1])
        for first, again in _copied_runs(runs, _keys(runs, [*identifiers, *others], None)):
            raise DataError(
                f"{files.paths[files.file_of(again)]} has the {name} {pd.Index(order)[again]} "
                f"twice, as if an append was repeated: the samples from {again:,} on (counted "
                f"from 0) repeat those from {first:,} on. Remove the repeats."
            )


def _shared_samples(
    files: JoinedFiles, keys: Array, shared: Array, name: str, remedy: str
) -> DataError:
    """Name the first sample that is in two files. `remedy` is of no use if it is a plain copy."""
    first = int(np.argmax(pd.Series(keys, copy=False).isin(shared)))
    last = int(np.flatnonzero(keys == keys[first])[-1])
    label = files.labels[name][first : first + 1].to_series().iloc[0]
    cause = f"both hold the {name} {label}, and {len(shared):,} samples in all repeat"
    one, other = (_values(files, slice(row, row + 1), None) for row in (first, last))
    return _overlap(files, first, last, cause, "" if np.array_equal(one, other) else remedy)


def _overlap(files: JoinedFiles, row: int, other: int, cause: str, remedy: str = "") -> DataError:
    first, second = files.paths[files.file_of(row)], files.paths[files.file_of(other)]
    return DataError(
        f"The files overlap: {first} and {second} {cause}. They would count twice. Leave a file "
        f"out, or drop the repeats. {remedy}".rstrip()
    )


def _naming_labels(files: JoinedFiles, index: str | None) -> tuple[list[str], list[str]]:
    """The labels that identify samples, and the others that can tell two samples apart."""
    if files.dim == "obs":  # cells' barcodes recur from run to run
        return [], [files.dim] if files.dim in files.labels else []
    longest = max(files.spans, key=lambda span: span.stop - span.start)
    rows = files.rest_of_file(longest.start, _PROBED_ROWS)
    identifiers, classes, row_numbers = [], [], []
    for name in map(str, files.labels.variables):
        label = files.labels.variables[name]
        if label.dims != (files.dim,) or is_revision(name):
            continue
        probe = label[rows].to_numpy()
        varies, is_number = 2 * len(pd.unique(probe)) > len(probe) > 1, probe.dtype.kind in "iuf"
        is_name = varies and probe.dtype.kind in "OSU" and len(probe) >= _FEWEST_NAMES
        if name == index or is_time(xr.DataArray(probe)):
            identifiers.append(name)
        elif is_number and (is_row_number(name) or name == files.dim):
            row_numbers.append(name)
        elif is_name or (is_id(name.removesuffix("s")) and len(probe) > 1):
            identifiers.append(name)
        elif not (is_number and varies):  # a measurement, which a revision changes too
            classes.append(name)
    if not identifiers:
        return [], [*classes, *row_numbers]
    # Beside labels that identify the samples, ids that count anew in each file are row numbers.
    rest = [name for name in identifiers if not _counts_anew(files, name)]
    if rest and all(pd.Index(files.labels[name].variable[rows].values).is_unique for name in rest):
        identifiers = rest
    return identifiers, classes


def _counts_anew(files: JoinedFiles, name: str) -> bool:
    label = files.labels.variables[name]
    starts = [span.start for span in files.spans]
    return label.dtype.kind in "iu" and set(label[starts].to_numpy()) in ({0}, {1})


def _keys(files: JoinedFiles, names: Sequence[str], keys: Array | None) -> Array:
    """A hash of these labels for each sample, on top of any earlier `keys`."""
    is_first = keys is None
    keys = np.zeros(files.ends[-1], np.uint64) if keys is None else keys
    for rows in slabs(len(keys), HASHED_AT_ONCE):
        is_nameless = np.full(len(keys[rows]), is_first)
        for name in names:
            labels = files.labels.variables[name][rows].to_numpy()
            keys[rows] = keys[rows] * _MIXER + hashes(labels)
            is_nameless &= labels == "" if labels.dtype == object else pd.isna(labels)
        # Two samples that both lack a date are not the same one for that.
        keys[rows][is_nameless] = rows.start + np.flatnonzero(is_nameless)
    return keys


def _shared_keys(keys: Array, spans: Sequence[slice]) -> tuple[Array, int]:
    """The keys that are in several files, and how many would be if rows were dealt at random."""
    distinct, count = np.empty_like(keys), 0
    for span in spans:
        own = pd.unique(keys[span])
        distinct[count : count + len(own)] = own
        count += len(own)
    return repeats_among(distinct[:count]), (len(keys) - count) * (len(spans) - 1)


def _copied_runs(files: JoinedFiles, keys: Array | None) -> Iterator[tuple[int, int]]:
    """Where two files begin a run of equal rows that lasts until one of them ends."""
    if files.field.suspects:  # whether a lost chunk may be read is not decided yet
        return
    groups = _equally_labelled(files, keys)
    for width in (_GLANCED_FEATURES, None):  # a few features cost little, and clear most files
        digest = partial(_digest, files, width)
        groups = [equal for group in groups for equal in _grouped(group, digest)]
    # Runs of a simulation may start alike, but only copies also end alike.
    for pair in (pair for group in groups for pair in combinations(group, 2)):
        length = min(int(files.ends[files.file_of(row) + 1]) - row for row in pair)
        last = max(0, length - _COMPARED_ROWS)
        one, other = (_values(files, slice(row + last, row + length), None) for row in pair)
        is_evidence = np.count_nonzero(one) >= _FEWEST_EQUAL_VALUES and one.min() != one.max()
        if is_evidence and np.array_equal(one, other):
            yield pair


def _equally_labelled(files: JoinedFiles, keys: Array | None) -> list[list[int]]:
    """Groups of rows, each in another file, from which the labels run as at some file's start."""
    starts = [span.start for span in files.spans]
    if keys is None:
        return [starts]
    groups: dict[bytes, list[int]] = {
        keys[files.rest_of_file(row, _COMPARED_ROWS)].tobytes(): [] for row in starts
    }
    for span in files.spans:
        matches = pd.Series(keys[span], range(span.start, span.stop))
        for row in matches[matches.isin(keys[starts])].drop_duplicates().index:
            groups.get(keys[files.rest_of_file(row, _COMPARED_ROWS)].tobytes(), []).append(row)
    return [group for group in groups.values() if len(group) > 1]


def _grouped(rows: Sequence[int], key: Callable[[int], Hashable]) -> Iterable[list[int]]:
    """The groups of two or more rows that have one key."""
    groups = defaultdict(list)
    for row, own in zip(rows, concurrently(key, rows, 2), strict=True):
        groups[own].append(row)
    return (group for group in groups.values() if len(group) > 1)


def _digest(files: JoinedFiles, width: int | None, row: int) -> int:
    return hash(_values(files, files.rest_of_file(row, _COMPARED_ROWS), width).tobytes())


def _values(files: JoinedFiles, rows: slice, width: int | None) -> Array:
    """Read some rows, with 0 for gaps: whole, or only so many features in their middle."""
    field = files.field
    width = width or (max(field.shape) if field.density is None else _SPARSE_FEATURES)
    middle = [slice(max(0, n - width) // 2, min(n, (n + width) // 2)) for n in field.shape]
    values = field.values[with_item(middle, field.dims.index(files.dim), rows)]
    return np.nan_to_num(np.asarray(dense(values)))
