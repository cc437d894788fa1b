"""The latest version of a model folder, and the samples of the next."""

import json
from dataclasses import dataclass, field, replace

import numpy as np
from dask.utils import format_bytes

from pca_dist.config import Config
from pca_dist.diagnostics.held_out import HeldOut
from pca_dist.diagnostics.stuck import Readings
from pca_dist.errors import MemoryLimitError, StoreError, TransientError
from pca_dist.estimators.monitor import Monitor
from pca_dist.estimators.monitor.estimator import HELD_OUT
from pca_dist.estimators.monitor.readings_format import READINGS, readings_from_dataset
from pca_dist.estimators.pca import PCA
from pca_dist.jobs.update import options
from pca_dist.jobs.update.blanks import Blanks, Parts
from pca_dist.jobs.update.periods import Marks, Periods, placed
from pca_dist.jobs.update.seen import NO_STEPS, Seen, describe_steps, runs_of_keys
from pca_dist.jobs.update.summaries import Node
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.unwritten import joined_runs, runs_at
from pca_dist.preprocess.parameters import RUNTIME_PARAMETERS
from pca_dist.sources.source import Source
from pca_dist.store.results import read_model

# A key, two digests, a count of gaps, and the positions that select the step.
_BYTES_PER_STEP = 48


@dataclass(frozen=True)
class Earlier:
    """The latest version."""

    pca: PCA
    held_out: HeldOut | None
    seen: Seen
    config: Config  # this run's, completed by the version's options
    nodes: list[Node]  # the summaries that it has stored
    readings: Readings | None  # the sensors' runs at the end of its check, which may go on

    @classmethod
    def read(cls, location: str, config: Config) -> "Earlier":
        try:
            groups = read_model(location)
        except TransientError:
            raise
        except StoreError as error:
            raise type(error)(
                f"{error} If the latest version is lost, start over with --refit."
            ) from error
        saved = json.loads(groups[""].attrs["update"])
        monitor = Monitor.from_datasets(groups) if HELD_OUT in groups else None
        pca = monitor.estimator_ if monitor else PCA.from_datasets(groups)
        layout = None if config.refit else pca.model_.layout
        config = options.combined(config, saved["options"], layout)
        pca.set_runtime_parameters(
            **{name: getattr(config.method, name) for name in RUNTIME_PARAMETERS}
        )
        held_out = monitor.held_out_ if monitor else None
        nodes = [Node(*node) for node in saved.get("summaries", ())]
        readings = readings_from_dataset(groups[READINGS]) if READINGS in groups else None
        return cls(pca, held_out, Seen.from_saved(saved["seen"]), config, nodes, readings)


@dataclass(frozen=True)
class Exclusions:
    """The steps within a batch that its model leaves out, by cause."""

    gross: Array
    drifted: Array
    expired: Array  # older than the window, although they lie among its steps
    were_gross: Array  # in the latest version

    @property
    def dropped(self) -> Array:
        """Those that a check has turned down."""
        return np.union1d(self.gross, self.drifted)

    @property
    def steps(self) -> Array:
        return np.union1d(self.dropped, self.expired)

    @property
    def maybe_summarised(self) -> Array:
        """Those that the summaries of the latest version may still hold."""
        return np.union1d(np.setdiff1d(self.gross, self.were_gross), self.expired)


@dataclass(frozen=True)
class Batch:
    """The samples of the next version, and how they differ from those of the latest.

    Steps are counted from the start of `whole`, other than in the marks and the periods.
    """

    source: Source  # opened once, so a store that grows meanwhile is taken as it was
    whole: Matrix  # every step of the next version
    marks: Marks
    periods: Periods
    excluded: Exclusions
    added: int  # how many of the last steps are new
    waiting: int  # steps at the end of the source that are not written yet
    revised: Array = field(default_factory=NO_STEPS.copy)  # earlier steps that have changed
    revision: str = ""  # how, in words
    refit_cause: str = ""  # why nothing of the latest version can be used
    nodes: tuple[Node, ...] = ()  # its summaries that are still right
    read: tuple[Array, Matrix] | None = None  # some steps, and their matrix, perhaps in memory

    @property
    def start(self) -> int:
        """The position of the first step in the source."""
        return int(self.periods.edges[0])

    @property
    def steps(self) -> Array:
        return np.arange(self.whole.n_time_steps)

    @property
    def new_steps(self) -> Array:
        return np.arange(self.whole.n_time_steps - self.added, self.whole.n_time_steps)

    def excluding(self, **steps: Array) -> "Batch":
        """With other steps excluded for the named causes."""
        return replace(self, excluded=replace(self.excluded, **steps))

    def at(self, steps: Array) -> Matrix:
        """The matrix of these ascending steps, from memory if they have all been read."""
        if self.read is not None:
            known, matrix = self.read
            places = np.searchsorted(known, steps).clip(max=len(known) - 1)
            if np.array_equal(known[places], steps):
                return matrix.take(places)
        return self.whole.take(steps)

    def without_excluded(self, steps: Array, matrix: Matrix | None = None) -> Matrix:
        """The matrix of these steps, in which the excluded ones read as NaN."""
        matrix = matrix or self.at(steps)
        if not len(places := np.flatnonzero(np.isin(steps, self.excluded.steps))):
            return matrix
        return replace(matrix, skipped=joined_runs(matrix.skipped, runs_at(matrix.rows_at(places))))

    def describe(self, steps: Array) -> str:
        return describe_steps(self.whole, steps, self.start)

    def seen(self, config: Config) -> Seen:
        """What the next version will have seen."""
        return replace(
            Seen.of(self.whole, config, self.periods, self.marks),
            gross=runs_of_keys(self.start + self.excluded.gross, self.marks),
            drifted=runs_of_keys(self.start + self.excluded.drifted, self.marks),
        )

    def has_same_values(self) -> bool:
        """Read the last files again, to tell an append to them from a rewrite."""
        periods, marks = self.periods, self.marks
        last = periods.edges[1:] > min(marks.last_starts(periods.edges[-1]), default=0)
        steps = periods.steps(last)
        digests = step_digests(self.whole.take(steps - self.start), marks.keys[steps])
        return bool((periods.reread(last, digests).values == periods.values).all())


@dataclass(frozen=True)
class Plan:
    config: Config  # with the folder's options
    earlier: Earlier | None
    batch: Batch


def with_room_for_steps(matrix: Matrix) -> Matrix:
    """With the memory set aside that an update holds for each step of its source."""
    resources, steps = matrix.resources, matrix.n_time_steps
    if (needed := _BYTES_PER_STEP * steps) > max(0, resources.own_memory_bytes):
        raise MemoryLimitError(
            f"An update needs {format_bytes(needed)} to keep track of the {steps:,} steps along "
            f"{matrix.series_dim!r}. Raise memory_limit beyond "
            f"{format_bytes(resources.held_bytes + needed)}, or choose fewer steps with select."
        )
    return replace(matrix, resources=resources.less(needed))


def step_digests(matrix: Matrix, keys: Array, parts: Parts | None = None) -> Array:
    """Read a digest of each step's values, which is bound to its key."""
    return placed(Blanks.of(matrix, parts).digests, keys)
