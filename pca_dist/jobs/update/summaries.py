"""Summaries of runs of periods, merged along a tree, so that a change costs one path to its root.

None is ever subtracted, since that loses digits. They lie beside the versions, each in a file that
is never changed. They only save time: without them, a model is made from the source again.
"""

import bisect
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from pca_dist.jobs.update.periods import Periods, power_of_two
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.first_pass import Summary
from pca_dist.matrix.matrix import Matrix
from pca_dist.model.summary import summary_from_bytes, summary_to_bytes
from pca_dist.solvers.parts import joined, summary_bytes
from pca_dist.sources.locations import join, retrying_at
from pca_dist.sources.requests import concurrently
from pca_dist.store.files import entries, read_file, remove_file, write_file
from pca_dist.store.folders import Folder, Version

_MOST_LEAVES, _LEAST_LEAVES = 64, 4
# For all the leaves together: at most so many bytes, and this share of the memory.
_MOST_BYTES, _MEMORY_SHARE = 2**28, 0.1

Run = tuple[int, int]  # the first of some steps, and the one after the last


class LostSummaryError(Exception):
    """A summary's file is gone or damaged."""


class Node(NamedTuple):
    """A stored summary. Its steps are counted from the first of its version."""

    start: int
    stop: int
    file: str

    def holds_any(self, steps: Array) -> bool:
        return bool(np.searchsorted(steps, self.start) < np.searchsorted(steps, self.stop))


@dataclass(frozen=True)
class Tree:
    """The summaries of a version."""

    stored: list[Node] = field(default_factory=list)
    unstored: dict[Run, Summary] = field(default_factory=dict)


@dataclass(frozen=True)
class SummaryFiles:
    """The summaries in a model folder. A name begins with that of the version that wrote it."""

    folder: Folder

    def read(self, name: str, tol: float) -> Summary:
        contents = retrying_at("read", self._path(name), read_file)
        with suppress(EOFError, KeyError, ValueError, zipfile.BadZipFile):
            return summary_from_bytes(contents or b"", tol)
        raise LostSummaryError(name)

    def nodes(self, tree: Tree, draft: Version) -> list[Node]:
        """The tree, with names for what a draft is to write."""
        stem = draft.result.removesuffix(".zarr")
        named = (Node(*run, f"{stem}-{number}.npz") for number, run in enumerate(tree.unstored))
        return [*tree.stored, *named]

    def write(self, tree: Tree, draft: Version, tol: float) -> None:
        def write(node: Node) -> None:
            contents = summary_to_bytes(tree.unstored[node.start, node.stop], tol)
            retrying_at("write", self._path(node.file), partial(write_file, contents=contents))

        concurrently(write, self.nodes(tree, draft)[len(tree.stored) :])

    def tidy(self, latest: Version, nodes: Sequence[Node]) -> None:
        """Delete what the latest version does not use, unless a later draft has written it."""
        with suppress(OSError):  # the next run will try again
            names = entries(self.folder.path("summaries")) - {node.file for node in nodes}
            numbers = {name: name.partition("-")[0] for name in names}
            old = (n for n in names if numbers[n].isdecimal() and int(numbers[n]) <= latest.number)
            concurrently(remove_file, map(self._path, old))

    def _path(self, name: str) -> str:
        return join(self.folder.path("summaries"), name)


@dataclass(frozen=True)
class Leaves:
    """The shortest runs that have a summary. Their numbers stay from one version to the next, and
    a branch holds those that agree in their leading bits, so most of the tree stays too."""

    edges: list[int]
    numbers: list[int]

    def uncovered(self, nodes: Sequence[Node]) -> list[Run]:
        """The runs that must be read. Of a leaf that has grown, that is only the new part."""
        stored, runs = {(node.start, node.stop) for node in nodes}, []
        for leaves in self._branches(range(len(self.numbers)), stored):
            if len(leaves) == 1 and (run := self._run(leaves)) not in stored:
                begun = (stop for start, stop in stored if start == run[0] and stop < run[1])
                runs.append((max(begun, default=run[0]), run[1]))
        return runs

    def merged(
        self, nodes: Sequence[Node], fresh: Mapping[Run, Summary], files: SummaryFiles, tol: float
    ) -> tuple[Summary, Tree]:
        """The summary of all the steps, given `fresh` ones of the uncovered runs."""
        stored, made = {(node.start, node.stop): node.file for node in nodes}, {}
        starts = {stop: start for start, stop in fresh}

        def summary_of(leaves: range) -> Summary:
            start, stop = run = self._run(leaves)
            if run in stored:
                return files.read(stored[run], tol)
            if len(leaves) > 1:
                made[run] = joined(*map(summary_of, self._halves(leaves)))
            elif (middle := starts[stop]) > start:
                made[run] = joined(files.read(stored[start, middle], tol), fresh[middle, stop])
            else:
                made[run] = fresh[run]
            return made[run]

        root = summary_of(everything := range(len(self.numbers)))
        runs = set(map(self._run, self._branches(everything, set())))
        return root, Tree([node for node in nodes if (node.start, node.stop) in runs], made)

    def _branches(self, leaves: range, ends: set[Run]) -> Iterator[range]:
        """The branches from this one down, as far as those that are among the `ends`."""
        yield leaves
        if len(leaves) > 1 and self._run(leaves) not in ends:
            for half in self._halves(leaves):
                yield from self._branches(half, ends)

    def _halves(self, leaves: range) -> tuple[range, range]:
        first, last = self.numbers[leaves[0]], self.numbers[leaves[-1]]
        bits = (first ^ last).bit_length() - 1
        middle = bisect.bisect_left(self.numbers, last >> bits << bits)
        return range(leaves.start, middle), range(middle, leaves.stop)

    def _run(self, leaves: range) -> Run:
        return self.edges[leaves.start], self.edges[leaves.stop]


def leaves_of(matrix: Matrix, periods: Periods) -> Leaves | None:
    """Cut the periods' matrix into leaves, or return None if enough of them would be too large."""
    budget = min(_MOST_BYTES, _MEMORY_SHARE * matrix.resources.own_memory_bytes)
    if (most := min(_MOST_LEAVES, int(budget // summary_bytes(matrix)))) < _LEAST_LEAVES:
        return None
    steps, (samples, features) = matrix.n_time_steps, matrix.shape
    # A leaf much shorter than a chunk saves no reading, and one of few samples is no summary.
    edges = matrix.sample_edges[matrix.sample_dims.index(matrix.series_dim)]
    chunk = 1 if edges is None else min(int(np.diff(edges).max()), steps // _LEAST_LEAVES)
    least = max(chunk // 2 + 1, features * steps // (4 * samples), 1)
    numbers = (periods.numbers - 1) // max(power_of_two(steps, most), power_of_two(least, 1))
    is_last = np.append(np.diff(numbers) > 0, True)
    stops = periods.edges[1:][is_last] - periods.edges[0]
    return Leaves([0, *stops.tolist()], numbers[is_last].tolist())


def moved_nodes(
    nodes: Sequence[Node], before: Array, now: Array, revised: Array
) -> tuple[Node, ...]:
    """The nodes whose steps are all still there and unrevised, given the edges of their periods."""
    places = dict(zip(before.tolist(), now.tolist(), strict=True))
    moved = ((Node(places[n.start], places[n.stop], n.file), n.stop - n.start) for n in nodes)
    whole = (node for node, length in moved if 0 <= node.start == node.stop - length)
    return tuple(node for node in whole if not node.holds_any(revised))
