"""Compare a source with what the latest version saw of it: what is new, revised, late or gone."""

from dataclasses import replace

import numpy as np

from pca_dist.config import Config
from pca_dist.errors import DataError
from pca_dist.estimators.pca import PCA
from pca_dist.jobs.update import growth
from pca_dist.jobs.update.batch import Batch, Earlier, Exclusions, step_digests, with_room_for_steps
from pca_dist.jobs.update.blanks import Blanks
from pca_dist.jobs.update.periods import Marks, Periods, placed, run_sums
from pca_dist.jobs.update.seen import (
    NO_STEPS,
    Seen,
    check_repeats,
    label_text,
    marks_of,
    refuse,
    steps_in,
    weight_digest,
)
from pca_dist.jobs.update.summaries import moved_nodes
from pca_dist.jobs.update.window import check_holds_window, expired_steps, window_start
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.layout import feature_side
from pca_dist.matrix.matrix import Matrix
from pca_dist.preprocess.opening import opened, sample_dims_of
from pca_dist.sources.choices import moving_choices
from pca_dist.sources.dimensions import ordered_dim
from pca_dist.sources.formats.icechunk import with_changes_since
from pca_dist.sources.source import Source
from pca_dist.validation import as_names


def first_batch(config: Config, seen: Seen | None = None) -> Batch:
    """The batch of all that has been written, or of its window. A refit has `seen` some."""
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
    matrix = growth.without_unfinished_periods(dated := with_room_for_steps(pca.prepare(source)))
    start = stop = matrix.n_time_steps
    # Unwritten steps at the end move the window back, beyond what has been read.
    while (first := window_start(matrix.take(np.arange(stop)), config.window)) < start:
        steps = np.arange(start := first, matrix.n_time_steps)
        blanks = Blanks.of(matrix.take(steps), growth.parts_of(matrix))
        if not (stop := start + growth.ready_steps(matrix, blanks, start, parameters.unwritten)):
            raise unwritten
    written = matrix.take(np.arange(stop))
    check_repeats(written, 0)
    marks = marks_of(written, config)
    digests = placed(blanks.digests[first - start : stop - start], marks.keys[first:stop])
    periods, steps = Periods.none(first).extended(marks, digests), np.arange(first, stop)
    waiting = absent + dated.n_time_steps - stop
    inside, were_gross, drifted = written.take(steps), NO_STEPS, NO_STEPS
    if seen is not None:
        as_before = marks_of(written, config, seen.by_label)
        were_gross = _dropped(seen.gross, as_before, first)
        drifted = NO_STEPS if config.refit else _dropped(seen.drifted, as_before, first)
    excluded = Exclusions(NO_STEPS, drifted, expired_steps(inside, config.window), were_gross)
    return Batch(source, inside, marks, periods, excluded, len(steps), waiting)


def next_batch(earlier: Earlier) -> Batch:
    """The batch after a version. Reads the new samples, and old ones whose files have changed."""
    pca, seen, config = earlier.pca, earlier.seen, earlier.config
    source, absent = _reopened(earlier)
    stamped = with_changes_since(source, pca.model_.provenance["source"])
    dated = with_room_for_steps(pca.match(stamped, select=(select := pca.validated().select)))
    seen.check_sizes(matrix := growth.without_unfinished_periods(dated))
    marks = marks_of(matrix, config, seen.by_label)
    slides = bool(config.window or moving_choices(select))
    if (before := seen.located(matrix, marks, slides)) is None:
        return _restarted(earlier, matrix, *seen.passed_steps(matrix, slides))

    passed, gains = int(before.edges[-1]), before.lengths - seen.column("lengths")
    periods, tail, (read_steps, read) = _compared(seen, before, gains, matrix, marks)
    ready = growth.ready_steps(matrix, tail, passed - 1, config.method.unwritten, continues=True)
    written = matrix.take(np.arange(stop := max(passed, passed - 1 + ready)))
    check_repeats(written, passed)
    if (gains < 0).any():
        check_holds_window(written, config.window, seen.coverage)
    start = window_start(written, config.window)

    has_covariates = run_sums(marks.covariates, before.edges) == seen.column("covariates")
    has_changed = (periods.values != before.values) | ((gains == 0) & ~has_covariates)
    revised = np.append(np.arange(start, before.edges[0]), before.steps(has_changed))
    revised, new = revised[revised >= start] - start, np.arange(max(start, passed), stop)
    if not len(revised) and start < passed:  # else the mask may change, which the fit will find
        _check_no_gaps(matrix, new, tail.gaps[new - passed + 1], pca)
    periods = periods.since(start)
    if start < passed and start not in before.edges[:-1][gains >= 0]:  # the first period is cut
        periods = _reread(periods, periods.edges[:-1] == start, matrix, marks)
    periods = periods.extended(marks, placed(tail.digests[new - passed + 1], marks.keys[new]))
    if stamped is not source:  # the next version will look for changes since this snapshot
        marks = replace(marks, files=[(edges, 0 * digests) for edges, digests in marks.files])

    inside, were_gross = written.take(np.arange(start, stop)), _dropped(seen.gross, marks, start)
    excluded = Exclusions(
        gross=np.setdiff1d(were_gross, revised),  # the others may have been corrected
        drifted=_dropped(seen.drifted, marks, start),
        expired=expired_steps(inside, config.window),
        were_gross=were_gross,
    )
    old_edges = np.append(0, seen.column("lengths").cumsum())
    batch = Batch(
        source,
        inside,
        marks,
        periods,
        excluded,
        added=len(new),
        waiting=absent + dated.n_time_steps - stop,
        revised=revised,
        refit_cause="the weights were revised" * (weight_digest(matrix, config) != seen.weights),
        nodes=moved_nodes(earlier.nodes, old_edges, before.edges - start, revised),
        read=(read_steps - start, read),
    )
    late = int(gains[before.edges[1:] > start].clip(0).sum() + max(0, before.edges[0] - start))
    how = f"{late:,} step(s) have arrived late" if late else "values were revised"
    return replace(batch, revision=f"{how} within {batch.describe(revised)}" * bool(len(revised)))


def _compared(
    seen: Seen, before: Periods, gains: Array, matrix: Matrix, marks: Marks
) -> tuple[Periods, Blanks, tuple[Array, Matrix]]:
    """Read the periods that may have changed, and all later steps. Returns the periods as they are
    now, the blanks from their last step on, and the steps that were read, with their matrix."""
    passed, parts = int(before.edges[-1]), growth.parts_of(matrix)
    is_untouched = (marks.stamps(before.edges) == seen.column("stamps")) & marks.is_stamped
    # The last period is always read, since metadata such as a scale factor changes values and no
    # stamp. One that the source has cut cannot be compared.
    suspect = (~is_untouched | (gains > 0) | (before.edges[1:] == passed)) & (gains >= 0)
    old = before.steps(suspect)
    steps = np.append(old, np.arange(passed, matrix.n_time_steps))
    read = growth.in_memory_if_small(matrix.take(steps))
    digests = step_digests(read.take(np.arange(len(old))), marks.keys[old], parts)
    if (periods := before.reread(suspect, digests)).values[-1] != before.values[-1]:
        periods = _with_silent_changes(periods, ~suspect & (gains == 0), matrix, marks)
    return periods, Blanks.of(read.take(np.arange(len(old) - 1, len(steps))), parts), (steps, read)


def _restarted(earlier: Earlier, matrix: Matrix, passed: int, is_same: bool) -> Batch:
    """The batch of a source that cannot be compared with the latest version, period by period."""
    seen, window = earlier.seen, earlier.config.window
    batch = first_batch(earlier.config, seen)
    can_compare_dates = isinstance(window, str) and bool(seen.coverage)
    may_have_lost = can_compare_dates or batch.whole.n_time_steps < seen.steps
    if may_have_lost and not is_same:
        written = matrix.take(np.arange(batch.start + batch.whole.n_time_steps))
        check_holds_window(written, window, seen.coverage, is_edited=True)
    old = batch.steps[: max(0, passed - batch.start)]
    batch, were_gross = replace(batch, added=len(batch.steps) - len(old)), batch.excluded.were_gross
    if is_same:
        cause = "the version before kept no digests of its samples, which may have been revised"
        return replace(batch.excluding(gross=were_gross), refit_cause=cause)
    cause = "the samples of the version before are not all in their places"
    if not window and (late := passed - seen.steps) > 0:
        cause = f"{late:,} step(s) have arrived late, before {label_text(seen.last_label)}"
        batch = batch.excluding(were_gross=np.union1d(were_gross, were_gross + late))
    return replace(batch, refit_cause=cause, revised=old)


def _reopened(earlier: Earlier) -> tuple[Source, int]:
    """The stored part of the model's variables, and how many steps are absent at its end."""
    layout, parameters, seen = earlier.pca.model_.layout, earlier.pca.validated(), earlier.seen
    names = [str(variable.name) for variable in layout.variables if variable.name is not None]
    variables = names or as_names(parameters.variables)
    whole = opened(
        earlier.config.source,
        variables,
        parameters,
        layout,
        sample_weight=earlier.config.sample_weight,
    ).source
    dim = ordered_dim(layout.sample_dims, whole.labels)
    if any(dim not in field.dims for field in whole.fields):
        refuse(f"has no dimension {dim!r}")
    source, absent = growth.stored_part(whole, dim, seen.start + seen.steps, parameters.unwritten)
    if source is None:
        refuse("has no written samples")
    return source, absent


def _dropped(runs: list[list[int]], marks: Marks, start: int) -> Array:
    steps = steps_in(runs, marks)
    return steps[steps >= start] - start


def _reread(periods: Periods, chosen: Array, matrix: Matrix, marks: Marks) -> Periods:
    steps = periods.steps(chosen)
    return periods.reread(chosen, step_digests(matrix.take(steps), marks.keys[steps]))


def _with_silent_changes(periods: Periods, unread: Array, matrix: Matrix, marks: Marks) -> Periods:
    """Read one of the periods whose files are as they were, and if it has changed, all of them."""
    if not unread.any():
        return periods
    witness = np.arange(len(unread)) == np.flatnonzero(unread)[-1]
    if (_reread(periods, witness, matrix, marks).values == periods.values).all():
        return periods
    return _reread(periods, unread, matrix, marks)


def _check_no_gaps(matrix: Matrix, new: Array, counts: Array, pca: PCA) -> None:
    """Name a gap by its place in the source. Later stages would count from the new samples."""
    model = pca.model_
    steps = new[counts > np.count_nonzero(~model.scaling.valid)][:1]
    if not len(steps) or matrix.takes_gaps or matrix.source_width > matrix.shape[1]:
        return  # steps may fill gaps, or drop their features
    values = growth.values_of(matrix.take(steps))
    gaps = np.isnan(values)
    gaps = gaps & model.scaling.valid & ~gaps.all(axis=1, keepdims=True)
    row, feature = np.argwhere(gaps | np.isinf(values))[0]
    what = "a scattered NaN" if gaps[row, feature] else "an infinite value"
    raise DataError(
        f"The source has {what} at {matrix.describe(matrix.rows_at(steps)[row])}, "
        f"{model.layout.describe(feature)}. Replace it, or make its whole sample NaN. For a model "
        "that goes on through gaps, update once with --refit --missing mean."
    )
