"""The fits of one source, side by side, within one memory limit."""

import itertools
import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from pca_dist.errors import MemoryLimitError, ParameterError
from pca_dist.estimators.decomposition import Decomposition
from pca_dist.estimators.for_each.side_by_side import how_many_at_once, side_by_side
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.lazy import in_memory
from pca_dist.matrix.learning import as_expected
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.resources import Resources
from pca_dist.matrix.sizing import Plan
from pca_dist.model.format import stack_of
from pca_dist.model.model import Model
from pca_dist.preprocess.opening import of_samples, opened
from pca_dist.preprocess.periods import by_calendar
from pca_dist.sources.selection import at_positions, select
from pca_dist.sources.slices import at_value, naming, values_of
from pca_dist.sources.source import Source
from pca_dist.store import stacking
from pca_dist.validation import as_names

# The finished fits, the dataset that joins them, and the copy that is handed out or written.
_RESULT_COPIES = 3
# Of the free memory, for values that are read together. The rest is for the fit of one of them.
_STAGED_SHARE = 0.5
_CHUNK_COPIES = 4
# The finished fits, by their position along the dimension.
_Fits = dict[int, Model[Any]]


@dataclass(frozen=True)
class Slices:
    """A source at each value of a dimension, and the method to fit there. Reads nothing yet."""

    estimator: Decomposition  # validated, and with no selection along `dim`
    dim: str
    source: Source  # at the chosen values, but before any other selection
    sample_weight: object
    values: xr.Dataset  # the coordinates along `dim`
    facts: dict[str, Any]  # how they were chosen
    matrix: Matrix  # of all the values: `dim` is its first sample dimension

    @classmethod
    def of(
        cls, estimator: Decomposition, dim: str, data: object, sample_weight: object
    ) -> "Slices":
        whole = opened(data, as_names(estimator.variables), estimator).source
        choices, along = estimator.select or {}, values_of(whole, dim).coords
        choice = {name: choices[name] for name in choices if name in along}
        others = {name: choices[name] for name in choices if name not in along}
        source, estimator = select(whole, choice), replace(estimator, select=others or None)
        values = values_of(source, dim)
        if dim in (estimator.sample_dims or ()) or min(len(f.dims) for f in source.fields) < 3:
            raise ParameterError(
                f"A fit for each {dim!r} needs other dimensions for its samples and its features. "
                f"The data has {', '.join(source.fields[0].dims)}. Check sample_dims."
            )
        with naming(dim, values.indexes[dim][0]):
            first = estimator._open(at_value(source, dim, 0), sample_weight)
        # Each fit applies the policy for absent chunks to its own part.
        policy = "skip" if estimator.unwritten == "skip" else "fill"
        dims = (dim, *first.sample_dims)
        if any(step.measures for step in first.steps):  # they see all the features
            others = of_samples(others, source, first.layout)
        chosen = select(source, others)
        matrix = Matrix.of(chosen, first.layout, first.resources, dims, policy, first.order)
        matrix = by_calendar(matrix.with_steps(first.steps), estimator)
        facts = stacking.facts(dim, choice, whole.fields[0].sizes[dim])
        return cls(estimator, dim, source, sample_weight, values, facts, matrix)

    @property
    def count(self) -> int:
        return self.values.sizes[self.dim]

    def plan(self) -> Plan:
        """The plan of one fit, with the reads and the memory of them all."""
        group = max(self._chunk_groups, key=len)
        batches = self._batches(group, self._expected_bytes)
        held = self._expected_bytes + self._staged_bytes(batches[0])
        alone = len(batches[0]) == 1
        resources = (self.matrix.resources if alone else self._local).less(held)
        data = as_expected(self._at(group[0], resources))
        count, plan = self._at_once(data, self.count if alone else len(batches[0]))
        reads = sum(plan.reads + data.step_passes if len(batch) == 1 else 1 for batch in batches)
        return replace(
            plan, reads=reads, memory_bytes=count * plan.memory_bytes + held, seconds=None
        )

    def fit(self) -> Model[Any]:
        """Fit each value, and keep only its arrays: its summary may be far larger."""
        fits: _Fits = {}
        groups, unstaged = list[list[Array]](), list[int]()
        for group in self._chunk_groups:
            groups.append(self._batches(group, self._result_bytes(fits)))
            for batch in groups[-1]:
                if len(batch) > 1:
                    self._fit_values(batch.tolist(), fits, self._read(batch))
                else:
                    unstaged += batch.tolist()
        self._fit_values(unstaged, fits)
        self._result_bytes(fits)
        passes = max(
            sum(fits[batch[0]].provenance["passes"] if len(batch) == 1 else 1 for batch in batches)
            for batches in groups
        )
        in_order = (fits[position] for position in range(self.count))
        parts = [replace(fit, provenance=fit.provenance | {"passes": passes}) for fit in in_order]
        return stack_of(tuple(parts), self.values, self.facts)

    def _fit_values(self, positions: list[int], fits: _Fits, staged: Matrix | None = None) -> None:
        """Add the fits at these positions, whose values may have been read already."""
        resources, done = self.matrix.resources, 0
        if staged is not None:
            resources = self._local.less(self._staged_bytes(np.array(positions)))

        def opened_at(place: int) -> Matrix:
            with self._naming(positions[place]):
                data = self._at(positions[place], resources.less(self._result_bytes(fits)))
            if staged is None:
                return data
            return replace(data, source=at_value(staged.source, self.dim, place))

        while done < len(positions):
            first = opened_at(done)
            with self._naming(positions[done]):
                count, plan = self._at_once(as_expected(first), len(positions) - done)
            wave = positions[done : done + count]
            matrices = [first, *map(opened_at, range(done + 1, done + count))]
            work = [partial(self._fit_one, *each) for each in zip(wave, matrices, strict=True)]
            fits.update(zip(wave, side_by_side(work, first.resources, plan), strict=True))
            done += count

    def _fit_one(self, position: int, data: Matrix, resources: Resources) -> Model[Any]:
        with self._naming(position):
            return self.estimator._fit(replace(data, resources=resources).measured()).materialized()

    def _at_once(self, data: Matrix, fits: int) -> tuple[int, Plan]:
        return how_many_at_once(
            lambda share: self.estimator._plan(replace(data, resources=share)), data.resources, fits
        )

    def _naming(self, position: int) -> AbstractContextManager[None]:
        return naming(self.dim, self.values.indexes[self.dim][position])

    def _at(self, position: int, resources: Resources) -> Matrix:
        data = self.estimator._open(at_value(self.source, self.dim, position), self.sample_weight)
        self.estimator._check(data)
        return replace(data, resources=resources)

    @property
    def _chunk_groups(self) -> list[Array]:
        """The positions along the dimension, in runs that share chunks."""
        edges = self.matrix.sample_edges[0]
        ends = range(self.count + 1) if edges is None else edges
        return [np.arange(start, stop) for start, stop in itertools.pairwise(ends)]

    def _batches(self, group: Array, held: int) -> list[Array]:
        """Values that share chunks are read together, as many as fit in this process's memory,
        unless it is quicker for a cluster's workers to read each."""
        matrix, resources = self.matrix, self.matrix.resources
        room = _STAGED_SHARE * (resources.own_memory_bytes - held)
        reading = _CHUNK_COPIES * self._local.threads * matrix.chunk_bytes
        size = min(len(group), int((room - reading) // (matrix.nbytes / self.count)))
        elsewhere = matrix.is_on_gpu or (resources.workers and matrix.has_dask)
        if matrix.is_sparse or elsewhere or size <= max(1, resources.workers):
            size = 1
        return np.array_split(group, math.ceil(len(group) / size))

    def _read(self, batch: Array) -> Matrix:
        source = at_positions(self.matrix.source, {self.dim: batch})
        return in_memory(replace(self.matrix, source=source, resources=self._local))

    @cached_property
    def _local(self) -> Resources:
        return self.matrix.resources.in_this_process()

    def _staged_bytes(self, batch: Array) -> int:
        return len(batch) * math.ceil(self.matrix.nbytes / self.count) if len(batch) > 1 else 0

    @cached_property
    def _expected_bytes(self) -> int:
        """For the result, as far as that is known before any fit."""
        asked, (rows, features) = self.estimator.n_components, self.matrix.shape
        most = min(rows // self.count, features)
        modes = most if asked is None else min(asked, most) if isinstance(asked, int) else 1
        # Components, loadings and patterns by mode, and a few variables by feature alone.
        return self._affordable(8 * features * (3 * modes + 5))

    def _result_bytes(self, fits: _Fits) -> int:
        """A fraction or a rule shows its k only by fitting, and every fit is padded to the most."""
        sizes = (sum(array.nbytes for array in fit.arrays.values()) for fit in fits.values())
        return self._affordable(max(sizes)) if fits else self._expected_bytes

    def _affordable(self, bytes_each: int) -> int:
        needed = _RESULT_COPIES * self.count * bytes_each
        free = self.matrix.resources.own_memory_bytes
        if needed > free:
            raise MemoryLimitError(
                f"The {self.count} fits need {format_bytes(needed)} for their result, and only "
                f"{format_bytes(max(0, free))} is free within the limit. Ask for fewer components, "
                f"select fewer values of {self.dim!r}, or raise memory_limit."
            )
        return needed
