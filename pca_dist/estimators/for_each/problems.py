"""The fits of one source, one after another, within one memory limit."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from dask.utils import format_bytes
from sklearn.base import clone

from pca_dist.data.blocks import in_memory
from pca_dist.data.resources import Resources
from pca_dist.data.runner import Runner
from pca_dist.data.selection import at_positions, select
from pca_dist.data.slices import at_value, naming, values_of
from pca_dist.data.sources import open_input
from pca_dist.data.table import Table
from pca_dist.errors import MemoryLimitError, ParameterError
from pca_dist.estimators.base import resources_for
from pca_dist.estimators.pca import PCA
from pca_dist.linalg.arrays import Array
from pca_dist.solvers.plan import Plan, natural_grid
from pca_dist.solvers.problem import Problem
from pca_dist.store.stacking import stacked
from pca_dist.variables import MODE

# The finished fits, the dataset that joins them, and the copy that is handed out or written.
_RESULT_COPIES = 3
# Of the free memory, for values that are read together. The rest is for the fit of one of them.
_STAGED_SHARE = 0.5
_CHUNK_COPIES = 4


@dataclass(frozen=True)
class Problems:
    """What `Problem` is to one fit. Building them reads no values."""

    pca: PCA  # unfitted, and with no selection along `dim`
    dim: str
    choice: dict[str, Any]  # the selection along `dim`
    length: int  # of `dim`, before that selection
    values: xr.Dataset  # the coordinates along `dim`
    table: Table  # of all the values: `dim` is its first sample dimension
    resources: Resources
    sample_weight: Any

    @classmethod
    def of(cls, pca: PCA, dim: str, data: Any, sample_weight: Any) -> "Problems":
        settings = pca.settings()
        choices = settings.select or {}
        whole = open_input(data, settings.variables)
        source, _ = select(whole, choices)
        values = values_of(source, dim)
        if dim in (settings.sample_dims or ()) or min(len(f.dims) for f in source.fields) < 3:
            raise ParameterError(
                f"A fit for each {dim!r} needs other dimensions for its samples and its features. "
                f"The data has {', '.join(source.fields[0].dims)}. Check sample_dims."
            )
        own = {name: choice for name, choice in choices.items() if name in values.coords}
        others = {name: choice for name, choice in choices.items() if name not in own}
        pca = clone(pca).set_params(select=others or None)
        with naming(dim, values.indexes[dim][0]):
            first = pca.prepare(at_value(source, dim, 0), sample_weight)
        # Each fit applies the policy for absent chunks to its own part.
        policy = "skip" if settings.unwritten == "skip" else "fill"
        table = Table.of(source, (dim, *first.layout.sample_dims), policy)
        length, resources = whole.fields[0].sizes[dim], resources_for(table, settings)
        return cls(pca, dim, own, length, values, table, resources, sample_weight)

    @property
    def count(self) -> int:
        return self.values.sizes[self.dim]

    def plan(self) -> Plan:
        """That of one fit, with the reads and the memory of them all."""
        group = max(self._chunk_groups, key=len)
        batches = self._batches(group, self._expected_bytes)
        held = self._expected_bytes + self._staged_bytes(batches[0])
        plan = self.pca.plan(self._problem(group[0], held))
        reads = sum(plan.reads if len(batch) == 1 else 1 for batch in batches)
        return replace(plan, reads=reads, memory_bytes=plan.memory_bytes + held)

    def fit(self) -> xr.Dataset:
        """Only each fit's dataset is kept: its summary of the samples may be far larger."""
        fits: list[xr.Dataset] = []
        passes = 0
        for group in self._chunk_groups:
            reads = 0
            for batch in self._batches(group, self._result_bytes(fits)):
                self._fit_batch(batch, fits)
                reads += fits[-1].attrs["passes"] if len(batch) == 1 else 1
            passes = max(passes, reads)
        self._result_bytes(fits)
        fits = [fit.assign_attrs(passes=passes) for fit in fits]
        return stacked(fits, self.values, self.choice, self.length)

    def _fit_batch(self, batch: Array, fits: list[xr.Dataset]) -> None:
        together = self._read(batch) if len(batch) > 1 else None
        for place, position in enumerate(batch):
            held = self._result_bytes(fits) + self._staged_bytes(batch)
            with naming(self.dim, self.values.indexes[self.dim][position]):
                problem = self._problem(position, held, local=together is not None)
                if together is not None:
                    source = at_value(together.source, self.dim, place)
                    problem = replace(problem, table=replace(problem.table, source=source))
                fits.append(clone(self.pca).fit(problem).to_dataset())

    def _problem(self, position: int, held: int, local: bool = False) -> Problem:
        """One fit, with `held` bytes of this process's memory set aside."""
        source = at_value(self.table.source, self.dim, position)
        free = self._local if local else self.resources
        here = held * (free.client is None)
        free = replace(
            free,
            memory_bytes=free.memory_bytes - here,
            own_memory_bytes=free.own_memory_bytes - held,
            held_bytes=free.held_bytes + here,
        )
        return replace(self.pca.prepare(source, self.sample_weight), resources=free)

    @property
    def _chunk_groups(self) -> list[Array]:
        """The positions along the dimension, in runs that share chunks."""
        edges = self.table.sample_axes.edges[0]
        ends = range(self.count + 1) if edges is None else edges
        return [np.arange(start, stop) for start, stop in itertools.pairwise(ends)]

    def _batches(self, group: Array, held: int) -> list[Array]:
        """Values that share chunks are read together, as many as fit in this process's memory,
        unless it is quicker for a cluster's workers to read each."""
        table, workers = self.table, self.resources.workers
        room = _STAGED_SHARE * (self.resources.own_memory_bytes - held)
        size = min(len(group), int((room - self._reading_bytes) // self._value_bytes))
        elsewhere = table.is_on_gpu or (workers and table.has_dask)
        if table.is_sparse or elsewhere or size <= max(1, workers):
            size = 1
        return np.array_split(group, math.ceil(len(group) / size))

    def _read(self, batch: Array) -> Table:
        table = replace(self.table, source=at_positions(self.table.source, {self.dim: batch}))
        grid = natural_grid(table, table.chunk_bytes)
        return in_memory(table, grid, Runner(self._local, self._local.threads))

    @cached_property
    def _local(self) -> Resources:
        own = self.resources.own_memory_bytes
        here = Resources.detect(self.pca.settings().memory_limit, local=True)
        return replace(here, memory_bytes=own, own_memory_bytes=own)

    @property
    def _value_bytes(self) -> int:
        return math.ceil(math.prod(self.table.shape) * self.table.bytes_per_value / self.count)

    @property
    def _reading_bytes(self) -> int:
        return _CHUNK_COPIES * self._local.threads * self.table.chunk_bytes

    def _staged_bytes(self, batch: Array) -> int:
        return len(batch) * self._value_bytes if len(batch) > 1 else 0

    @cached_property
    def _expected_bytes(self) -> int:
        """For the result, as far as that is known before any fit."""
        asked, (rows, features) = self.pca.settings().n_components, self.table.shape
        most = min(rows // self.count, features)
        modes = most if asked is None else min(asked, most) if isinstance(asked, int) else 1
        # Components and loadings by mode, and a few variables by feature alone.
        return self._affordable(8 * features * (2 * modes + 5))

    def _result_bytes(self, fits: list[xr.Dataset]) -> int:
        """A fraction or a rule shows its k only by fitting, and every fit is padded to the most."""
        widest = max(fits, key=lambda fit: fit.sizes[MODE], default=None)
        return self._expected_bytes if widest is None else self._affordable(widest.nbytes)

    def _affordable(self, bytes_each: int) -> int:
        needed, free = _RESULT_COPIES * self.count * bytes_each, self.resources.own_memory_bytes
        if needed > free:
            raise MemoryLimitError(
                f"The {self.count} fits need {format_bytes(needed)} for their result, and only "
                f"{format_bytes(max(0, free))} is free within the limit. Ask for fewer components, "
                f"select fewer values of {self.dim!r}, or raise memory_limit."
            )
        return needed
