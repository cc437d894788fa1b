"""Find the samples that a model folder has not seen, and those that have been revised."""

import json
import warnings
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np

from pca_dist.config import Config
from pca_dist.data.fields import Source
from pca_dist.data.layout import Layout
from pca_dist.data.resources import Resources
from pca_dist.data.samples import at_steps, ordered_dim, rows_at, step_count
from pca_dist.data.selection import at_positions
from pca_dist.data.sources import open_input
from pca_dist.data.table import Table
from pca_dist.diagnostics.held_out import HeldOut
from pca_dist.errors import DataError, PCADistWarning, StoreError, TransientError
from pca_dist.estimators.base import resources_for
from pca_dist.estimators.monitor import HELD_OUT, Monitor
from pca_dist.estimators.parameters import CIRCUMSTANCES
from pca_dist.estimators.pca import PCA
from pca_dist.jobs.update import growth, options
from pca_dist.jobs.update.blanks import Blanks, Parts, usual_before
from pca_dist.jobs.update.periods import Periods
from pca_dist.jobs.update.seen import (
    NO_STEPS,
    Seen,
    check_repeats,
    describe_steps,
    label_text,
    refuse,
    steps_in,
    weight_digest,
)
from pca_dist.linalg.arrays import Array
from pca_dist.store.results import read_model

IF_WRITTEN = (
    "If the store's fill value is real data there, accept it with --unwritten fill (in a config, "
    "method.unwritten). To leave a lost step out, write NaN to all of it. A step that is blank "
    "throughout is passed only once a written one follows"
)


@dataclass(frozen=True)
class Earlier:
    """The latest version."""

    pca: PCA
    held_out: HeldOut | None
    seen: Seen
    config: Config  # this run's, completed by the version's options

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
        pca.set_params(**{name: getattr(config.method, name) for name in CIRCUMSTANCES})
        held_out = monitor.held_out_ if monitor else None
        return cls(pca, held_out, Seen.from_saved(saved["seen"]), config)


@dataclass(frozen=True)
class Batch:
    source: Source  # opened once, so a store that grows meanwhile is taken as it was
    whole: Table  # every step that the next version will have seen
    new: Table | None  # the last of those, if there are any to add
    seen: Seen  # once they are added
    waiting: int  # steps at the end of the source that are not written yet
    revised: Array = field(default_factory=NO_STEPS.copy)  # earlier steps that have changed
    refit_cause: str = ""  # why the new samples cannot just be added to the model

    @property
    def new_steps(self) -> Array:
        count = 0 if self.new is None else step_count(self.new)
        return np.arange(self.seen.steps - count, self.seen.steps)

    def without_dropped(self, last_steps: Table) -> Table:
        """A table of the batch's last steps, or of all, in which the dropped ones read as NaN."""
        steps = self.seen.left_out - (self.seen.steps - step_count(last_steps))
        if not len(steps := steps[steps >= 0]):
            return last_steps
        skipped = np.union1d(last_steps.unwritten.skipped, rows_at(last_steps, steps))
        return replace(last_steps, unwritten=replace(last_steps.unwritten, skipped=skipped))

    def has_same_values(self, resources: Resources) -> bool:
        """Read the last files again, to tell an append to them from a rewrite."""
        periods = Periods.from_rows(self.seen.periods)
        last = periods.in_last_files(self.whole)
        part = at_steps(self.whole, periods.steps(last))
        digests = Blanks.of(part, Parts.of(part), resources).digests
        return bool((periods.reread(last, digests).values == periods.values).all())


def first_batch(config: Config) -> Batch:
    """All that has been written."""
    pca: PCA = config.estimator()
    settings = pca.settings()
    opened = open_input(config.source, settings.variables)
    dim = ordered_dim(Layout.of(opened, settings.sample_dims, ()).sample_dims)
    source, absent = _stored(opened, dim, 0, settings.unwritten)
    table = None if source is None else pca.prepare(source).table
    resources = resources_for(table, settings)
    blanks = Blanks.of(table, Parts.of(table), resources) if table else None
    if source is None or table is None or blanks is None or not blanks.end:
        raise DataError(f"No sample of {config.source} has been written yet. Try again later.")
    steps = blanks.end
    if settings.unwritten != "fill":
        steps = blanks.before_unusual(blanks.usual_from_the_start)
    if steps < blanks.end:
        _warn_of_blank(dim, steps)
    new = at_steps(table, np.arange(steps))
    check_repeats(new, 0)
    periods = Periods.from_rows([]).extended(new, blanks.digests[:steps])
    seen = Seen.of(new, config, periods)
    return Batch(source, new, new, seen, absent + step_count(table) - steps)


def next_batch(earlier: Earlier) -> Batch:
    """Reads the new samples, and the old ones whose files have changed."""
    pca, seen, settings = earlier.pca, earlier.seen, earlier.pca.settings()
    source, absent = _reopened(earlier)
    table = pca.match(source, select=settings.select)
    passed = seen.passed_steps(table)
    resources, parts = resources_for(table, settings), Parts.of(table)
    # Without digests that fit the source, the passed steps are one period of unknown values.
    is_comparable = bool(seen.periods) and passed == seen.steps
    before = Periods.from_rows(seen.periods if is_comparable else [[passed, 0, 0]])
    suspect = before.suspect(table)
    old, tail = _to_read(table, before.steps(suspect), pca)
    old_digests = Blanks.of(old, parts, resources_for(old, settings)).digests
    blanks = Blanks.of(tail, parts, resources_for(tail, settings))
    stop, usual = blanks.end, blanks.first_blank == 0
    if settings.unwritten != "fill" and blanks.before_unusual(usual) < stop:
        stop = blanks.before_unusual(usual | usual_before(table, passed, parts, resources))
    if stop < blanks.end:
        _warn_of_blank(ordered_dim(table.sample_dims), passed - 1 + stop)
    added = max(0, stop - 1)
    whole, new_digests = at_steps(table, np.arange(passed + added)), blanks.digests[1 : added + 1]
    check_repeats(whole, seen.steps)
    if is_comparable:
        periods = before.reread(suspect, old_digests)
        revised = periods.steps(periods.values != before.values)
        periods = periods.extended(whole, new_digests)
    else:
        revised = np.arange(passed) if passed > seen.steps else NO_STEPS
        periods = Periods.from_rows([]).extended(whole, np.append(old_digests, new_digests))
    if not len(revised):  # a revision may change the mask, which the refit will find
        masked = np.count_nonzero(~pca.model_.spectrum.scaling.valid)
        for step in np.flatnonzero(blanks.gaps[1:stop] > masked)[:1]:
            _refuse_gap(table, passed + step, pca, resources)
    gross = np.setdiff1d(steps_in(seen.gross), revised)  # the others may have been corrected
    return Batch(
        source,
        whole,
        _with_new_absent_chunks(at_steps(tail, np.arange(added) + 1), pca) if added else None,
        Seen.of(whole, earlier.config, periods).dropping(gross, steps_in(seen.drifted)),
        absent + step_count(tail) - 1 - added,
        revised,
        _refit_cause(earlier, at_steps(table, np.arange(passed)), revised),
    )


def _reopened(earlier: Earlier) -> tuple[Source, int]:
    layout: Layout = earlier.pca.model_.layout
    settings, dim = earlier.pca.settings(), ordered_dim(layout.sample_dims)
    names = [str(variable.name) for variable in layout.variables if variable.name is not None]
    opened = open_input(earlier.config.source, names or settings.variables)
    if any(dim not in field.dims for field in opened.fields):
        refuse(f"has no dimension {dim!r}")
    source, absent = _stored(opened, dim, earlier.seen.steps, settings.unwritten)
    if source is None:
        refuse("has no written samples")
    return source, absent


def _to_read(table: Table, suspects: Array, pca: PCA) -> tuple[Table, Table]:
    """The suspect steps, and all from the last of those on. The two mostly share a chunk."""
    resources = resources_for(table, pca.settings())
    steps = np.append(suspects, np.arange(suspects[-1] + 1, step_count(table)))
    both = growth.in_memory_if_small(at_steps(table, steps), resources)
    tail = at_steps(both, np.arange(len(suspects) - 1, len(steps)))
    return at_steps(both, np.arange(len(suspects))), growth.in_memory_if_small(tail, resources)


def _with_new_absent_chunks(new: Table, pca: PCA) -> Table:
    """A table counts the absent chunks of its whole source, and the model has some already."""
    chunks = max(0, new.unwritten.chunks - pca.model_.record.absent_chunks)
    return replace(new, unwritten=replace(new.unwritten, chunks=chunks))


def _refit_cause(earlier: Earlier, passed: Table, revised: Array) -> str:
    seen = earlier.seen
    if late := step_count(passed) - seen.steps:
        return f"{late:,} step(s) have arrived late, before {label_text(seen.last_label)}"
    if len(revised):
        return f"values were revised within {describe_steps(passed, revised)}"
    if not seen.periods:
        return "the version before kept no digests of its samples, which may have been revised"
    if weight_digest(passed, earlier.config) != seen.weights:
        return "the weights were revised"
    return ""


def _warn_of_blank(dim: str, step: int) -> None:
    """Values lie beyond it, so if it is never written, the job would never get on."""
    warnings.warn(
        f"The update waits at {dim} {step} (counted from 0), where a chunk that normally has "
        f"values is blank. {IF_WRITTEN}.",
        PCADistWarning,
        stacklevel=2,
    )


def _refuse_gap(table: Table, step: int, pca: PCA, resources: Resources) -> NoReturn:
    """Later stages see only the new samples, and would count from the first of those."""
    steps, model = np.array([step]), pca.model_
    values = growth.values_of(at_steps(table, steps), resources)
    gaps = np.isnan(values)
    gaps = gaps & model.spectrum.scaling.valid & ~gaps.all(axis=1, keepdims=True)
    row, feature = np.argwhere(gaps | np.isinf(values))[0]
    what = "a scattered NaN" if gaps[row, feature] else "an infinite value"
    raise DataError(
        f"The source has {what} at {table.describe(rows_at(table, steps)[row])}, "
        f"{model.layout.describe(feature)}. Replace it, or make its whole sample NaN."
    )


def _stored(source: Source, dim: str, known: int, policy: str) -> tuple[Source | None, int]:
    """Without the absent chunks at its end, and how many steps those hold."""
    total = max(field.sizes[dim] for field in source.fields)
    steps = growth.stored_steps(source, dim, known, policy == "fill")
    if steps in (0, total):
        return source if steps else None, total - steps
    return at_positions(source, {dim: np.arange(steps)}), total - steps
