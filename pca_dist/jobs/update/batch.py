"""Find the samples that a model folder has not seen, and those that have been revised."""

import json
import warnings
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np

from pca_dist.config import Config
from pca_dist.diagnostics.held_out import HeldOut
from pca_dist.errors import DataError, PCADistWarning, StoreError, TransientError
from pca_dist.estimators.monitor import Monitor
from pca_dist.estimators.monitor.estimator import HELD_OUT
from pca_dist.estimators.pca import PCA
from pca_dist.jobs.update import growth, options
from pca_dist.jobs.update.blanks import Blanks, Parts, usual_before
from pca_dist.jobs.update.periods import Periods
from pca_dist.jobs.update.seen import NO_STEPS, Seen, check_repeats, refuse, step_labels, steps_in
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.layout import feature_side
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.unwritten import joined_runs, runs_at
from pca_dist.preprocess.opening import opened, sample_dims_of
from pca_dist.preprocess.parameters import RUNTIME_PARAMETERS
from pca_dist.sources.choices import moving_choices
from pca_dist.sources.dimensions import ordered_dim
from pca_dist.sources.source import Source
from pca_dist.store.results import read_model
from pca_dist.validation import as_names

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
        pca.set_runtime_parameters(
            **{name: getattr(config.method, name) for name in RUNTIME_PARAMETERS}
        )
        held_out = monitor.held_out_ if monitor else None
        return cls(pca, held_out, Seen.from_saved(saved["seen"]), config)


@dataclass(frozen=True)
class Batch:
    source: Source  # opened once, so a store that grows meanwhile is taken as it was
    whole: Matrix  # every step that the next version will have seen
    new: Matrix | None  # the last of those, if there are any to add
    seen: Seen  # once they are added
    waiting: int  # steps at the end of the source that are not written yet
    revised: Array = field(default_factory=NO_STEPS.copy)  # earlier steps that have changed
    refit_cause: str = ""  # why the new samples cannot just be added to the model

    @property
    def new_steps(self) -> Array:
        count = 0 if self.new is None else self.new.n_time_steps
        return np.arange(self.seen.steps - count, self.seen.steps)

    def without_dropped(self, last_steps: Matrix) -> Matrix:
        """A matrix of the batch's last steps, or of all, in which the dropped ones read as NaN."""
        steps = self.seen.left_out - (self.seen.steps - last_steps.n_time_steps)
        if not len(steps := steps[steps >= 0]):
            return last_steps
        skipped = joined_runs(last_steps.skipped, runs_at(last_steps.rows_at(steps)))
        return replace(last_steps, skipped=skipped)

    def has_same_values(self) -> bool:
        """Read the last files again, to tell an append to them from a rewrite."""
        periods = Periods.from_rows(self.seen.periods)
        last = periods.in_last_files(self.whole)
        digests = Blanks.of(self.whole.take(periods.steps(last))).digests
        return bool((periods.reread(last, digests).values == periods.values).all())


def first_batch(config: Config) -> Batch:
    """The batch of all that has been written."""
    pca: PCA = config.estimator()
    parameters = pca.validated()
    whole = opened(config.source, as_names(parameters.variables), parameters).source
    dims = sample_dims_of(whole, parameters)
    dim = ordered_dim(dims, whole.labels)
    for variable in whole.fields:
        feature_side(variable, dims)  # refuses dimensions that it lacks
    source, absent = growth.stored_part(whole, dim, 0, parameters.unwritten)
    unwritten = DataError(f"No sample of {config.source} has been written yet. Try again later.")
    if source is None:
        raise unwritten
    matrix = growth.without_unfinished_periods(dated := pca.prepare(source))
    if not (blanks := Blanks.of(matrix)).end:
        raise unwritten
    steps = blanks.end
    if parameters.unwritten != "fill":
        steps = blanks.before_unusual(blanks.usual_from_the_start)
    if steps < blanks.end:
        _warn_of_blank(dim, steps)
    new = matrix.take(np.arange(steps))
    check_repeats(new, 0)
    periods = Periods.from_rows([]).extended(new, blanks.digests[:steps])
    seen = Seen.of(new, config, periods)
    return Batch(source, new, new, seen, absent + dated.n_time_steps - steps)


def next_batch(earlier: Earlier) -> Batch:
    """The batch after a version. Reads the new samples, and old ones whose files have changed."""
    pca, seen, parameters = earlier.pca, earlier.seen, earlier.pca.validated()
    if moving_choices(parameters.select):
        return _moved_batch(earlier)
    source, absent = _reopened(earlier)
    dated = pca.match(source, select=parameters.select)
    matrix = growth.without_unfinished_periods(dated)
    passed = seen.passed_steps(matrix)
    parts = Parts.of(matrix)
    # Without digests that fit the source, the passed steps are one period of unknown values.
    is_comparable = bool(seen.periods) and passed == seen.steps
    before = Periods.from_rows(seen.periods if is_comparable else [[passed, 0, 0]])
    suspect = before.suspect(matrix)
    old, tail = _to_read(matrix, before.steps(suspect))
    old_digests = Blanks.of(old, parts).digests
    blanks = Blanks.of(tail, parts)
    stop, usual = blanks.end, blanks.first_blank == 0
    if parameters.unwritten != "fill" and blanks.before_unusual(usual) < stop:
        stop = blanks.before_unusual(usual | usual_before(matrix, passed, parts))
    if stop < blanks.end:
        _warn_of_blank(matrix.series_dim, passed - 1 + stop)
    added = max(0, stop - 1)
    whole, new_digests = matrix.take(np.arange(passed + added)), blanks.digests[1 : added + 1]
    check_repeats(whole, seen.steps)
    if is_comparable:
        periods = before.reread(suspect, old_digests)
        revised = periods.steps(periods.values != before.values)
        periods = periods.extended(whole, new_digests)
    else:
        revised = np.arange(passed) if passed > seen.steps else NO_STEPS
        periods = Periods.from_rows([]).extended(whole, np.append(old_digests, new_digests))
    # A revision may change the mask, which the refit will find. Steps may fill or drop gaps.
    if not (len(revised) or matrix.takes_gaps or matrix.source_width > matrix.shape[1]):
        masked = np.count_nonzero(~pca.model_.scaling.valid)
        for step in np.flatnonzero(blanks.gaps[1:stop] > masked)[:1]:
            _refuse_gap(matrix, passed + step, pca)
    gross = np.setdiff1d(steps_in(seen.gross), revised)  # the others may have been corrected
    # A matrix counts the absent chunks of its whole source, and the model has some already.
    absent_chunks = max(0, tail.absent_chunks - pca.model_.provenance["absent_chunks"])
    return Batch(
        source,
        whole,
        replace(tail.take(np.arange(added) + 1), absent_chunks=absent_chunks) if added else None,
        Seen.of(whole, earlier.config, periods).dropping(gross, steps_in(seen.drifted)),
        absent + dated.n_time_steps - whole.n_time_steps,
        revised,
        seen.refit_cause(matrix.take(np.arange(passed)), revised, earlier.config),
    )


def _moved_batch(earlier: Earlier) -> Batch:
    """The batch of a selection that counts back from the last date. Old samples leave it as new
    ones come, so any change calls for a fit from the start."""
    batch, seen = first_batch(earlier.config), earlier.seen
    values = [Periods.from_rows(each.periods).values.sum() for each in (seen, batch.seen)]
    if (seen.labels, seen.weights, values[0]) == (batch.seen.labels, batch.seen.weights, values[1]):
        return replace(batch, new=None)
    labels = step_labels(batch.whole)
    places = np.flatnonzero(labels is not None and labels.map(str) == seen.last_label)
    steps = np.arange(places[0] + 1 if len(places) else 0, batch.seen.steps)
    return replace(
        batch,
        new=batch.whole.take(steps) if len(steps) else None,
        revised=np.arange(batch.seen.steps - len(steps)),
        refit_cause="select counts back from the last date",
    )


def _reopened(earlier: Earlier) -> tuple[Source, int]:
    """The stored part of the model's variables, and how many steps are absent at its end."""
    layout, parameters = earlier.pca.model_.layout, earlier.pca.validated()
    names = [str(variable.name) for variable in layout.variables if variable.name is not None]
    variables = names or as_names(parameters.variables)
    whole = opened(earlier.config.source, variables, parameters, layout).source
    dim = ordered_dim(layout.sample_dims, whole.labels)
    if any(dim not in field.dims for field in whole.fields):
        refuse(f"has no dimension {dim!r}")
    source, absent = growth.stored_part(whole, dim, earlier.seen.steps, parameters.unwritten)
    if source is None:
        refuse("has no written samples")
    return source, absent


def _to_read(matrix: Matrix, suspects: Array) -> tuple[Matrix, Matrix]:
    """The suspect steps, and all from the last of those on. The two mostly share a chunk."""
    steps = np.append(suspects, np.arange(suspects[-1] + 1, matrix.n_time_steps))
    both = growth.in_memory_if_small(matrix.take(steps))
    tail = both.take(np.arange(len(suspects) - 1, len(steps)))
    return both.take(np.arange(len(suspects))), growth.in_memory_if_small(tail)


def _warn_of_blank(dim: str, step: int) -> None:
    """Warn of a blank step before written ones, which could hold the job up for ever."""
    warnings.warn(
        f"The update waits at {dim} {step} (counted from 0), where a chunk that normally has "
        f"values is blank. {IF_WRITTEN}.",
        PCADistWarning,
        stacklevel=2,
    )


def _refuse_gap(matrix: Matrix, step: int, pca: PCA) -> NoReturn:
    """Name a gap by its place in the source. Later stages would count from the new samples."""
    steps, model = np.array([step]), pca.model_
    values = growth.values_of(matrix.take(steps))
    gaps = np.isnan(values)
    gaps = gaps & model.scaling.valid & ~gaps.all(axis=1, keepdims=True)
    row, feature = np.argwhere(gaps | np.isinf(values))[0]
    what = "a scattered NaN" if gaps[row, feature] else "an infinite value"
    raise DataError(
        f"The source has {what} at {matrix.describe(matrix.rows_at(steps)[row])}, "
        f"{model.layout.describe(feature)}. Replace it, or make its whole sample NaN."
    )
