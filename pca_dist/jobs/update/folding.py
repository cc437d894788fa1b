"""Make the next model: from stored summaries and what has changed, or else from all its samples."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from sklearn.base import clone

from pca_dist.config import Config
from pca_dist.diagnostics.trends import searched_steps
from pca_dist.errors import ConvergenceError, DataError, MemoryLimitError, ParameterError
from pca_dist.estimators.pca import PCA
from pca_dist.estimators.pca.batches import Batches
from pca_dist.jobs.update.batch import Batch, Earlier
from pca_dist.jobs.update.seen import NO_STEPS
from pca_dist.jobs.update.summaries import Leaves, LostSummaryError, SummaryFiles, Tree, leaves_of
from pca_dist.linalg.arrays import Array
from pca_dist.linalg.scaling import Scaling
from pca_dist.matrix.first_pass import with_base_period
from pca_dist.matrix.matrix import Matrix
from pca_dist.model.provenance import provenance_of
from pca_dist.model.summary import SUMMARY
from pca_dist.preprocess.design import base_rows_outside
from pca_dist.preprocess.parameters import RUNTIME_PARAMETERS
from pca_dist.preprocess.preprocessor import Preprocessor
from pca_dist.solvers.incremental import EXACT_FEATURES
from pca_dist.solvers.parts import summarise_parts
from pca_dist.solvers.rank.search import check_rule, first_goal


def to_fit(pca: PCA, config: Config, batch: Batch) -> Matrix:
    """All the batch's steps, other than the excluded ones, ready to be fitted."""
    record = pca.prepare(batch.source, config.sample_weight)
    record = replace(record, resources=batch.whole.resources)
    if record.base_period_rows is not None:
        raise ParameterError(
            "An update watches only the selected data for revisions and gross errors. Widen "
            "select to the whole base_period, or use fit."
        )
    data = record.take(batch.start + batch.steps)
    if batch.start and (period := pca.validated().base_period) is not None:
        past = replace(record.take(np.arange(batch.periods.edges[-1])), per_sample={})
        data = replace(data, base_period_rows=base_rows_outside(data, period, past))
    return batch.without_excluded(batch.steps, data)


def fold(
    config: Config, earlier: Earlier | None, batch: Batch, files: SummaryFiles
) -> tuple[PCA, Tree]:
    """The next version's model, with the signs of the `earlier` one, and its summaries."""
    if earlier is None or config.refit:
        data = to_fit(pca := config.estimator(), config, batch).measured()
        pca, tree = _of_all(pca, data, batch, files)
    else:
        pca, tree = _of_changes(earlier, batch, files) or _of_window(earlier, batch, files)
    if earlier is not None:
        pca.align_signs(earlier.pca)
    if config.orient is not None:
        pca.orient(config.orient, to_fit(pca, config, batch))
    return pca, tree


def _of_all(pca: PCA, data: Matrix, batch: Batch, files: SummaryFiles) -> tuple[PCA, Tree]:
    """Fit all the samples. The model has summaries to go on from, unless they are too large."""
    needs_all = pca.validated().n_components == "cv" or pca.effective_samples == "auto"
    if data.layout.size <= EXACT_FEATURES and not needs_all:
        with suppress(MemoryLimitError):
            if leaves := leaves_of(data, batch.periods):
                data = with_base_period(data)
                return _merged(pca, data.take, replace(batch, nodes=()), leaves, files)
            return clone(pca).partial_fit(data), Tree()
    return pca.refit(data) if pca.__sklearn_is_fitted__() else pca.fit(data), Tree()


def _of_window(earlier: Earlier, batch: Batch, files: SummaryFiles) -> tuple[PCA, Tree]:
    """Fit all the samples again, with the steps as they were learned."""
    pca = copy.copy(earlier.pca)
    data = pca.model_.preprocessor.refitting(to_fit(pca, earlier.config, batch))
    is_similar = not batch.refit_cause and len(batch.revised) < earlier.seen.steps / 2
    return _of_all(pca if is_similar else clone(pca), data, batch, files)


def _of_changes(earlier: Earlier, batch: Batch, files: SummaryFiles) -> tuple[PCA, Tree] | None:
    """Read only what the stored summaries lack. None if they cannot give the model: it has another
    mask, one is lost, or they are too large. A fault of the data is then named by the full fit."""
    pca, weight = copy.copy(earlier.pca), earlier.config.sample_weight
    model, parameters, old = pca.model_, pca.validated(), earlier.seen.steps
    if batch.refit_cause or SUMMARY not in model.groups or _needs_past(earlier, batch):
        return None

    def opened(steps: Array) -> Matrix:
        return Batches.of(model).next_batch(batch.without_excluded(steps), parameters, weight)

    with suppress(ConvergenceError, DataError, LostSummaryError, MemoryLimitError, ParameterError):
        if earlier.nodes and (leaves := leaves_of(batch.whole, batch.periods)):
            return _merged(pca, opened, batch, leaves, files)
        only_grows = not len(batch.revised) and batch.whole.n_time_steps - batch.added == old
        if only_grows and batch.excluded.maybe_summarised.min(initial=old) >= old:
            # A matrix counts the absent chunks of its whole source, and the model has some already.
            absent = max(0, batch.whole.absent_chunks - model.provenance["absent_chunks"])
            new = replace(batch.without_excluded(batch.new_steps), absent_chunks=absent)
            return pca.partial_fit(new, sample_weight=weight), Tree()
    return None


def _needs_past(earlier: Earlier, batch: Batch) -> bool:
    """Whether some of the base period lies before the window, where no summary holds it."""
    if earlier.pca.validated().base_period is None or not earlier.config.window:
        return False
    return to_fit(earlier.pca, earlier.config, batch).base_period_rows is not None or bool(
        earlier.pca.model_.groups[SUMMARY].base_period_moments
    )


def _merged(
    pca: PCA, opened: Callable[[Array], Matrix], batch: Batch, leaves: Leaves, files: SummaryFiles
) -> tuple[PCA, Tree]:
    """The model of the batch's summaries, and of the `opened` steps that those do not cover."""
    parameters, whole = pca.validated(), batch.without_excluded(batch.steps, batch.whole)
    stale = batch.excluded.maybe_summarised
    nodes = [node for node in batch.nodes if not node.holds_any(stale)]
    runs, goal = leaves.uncovered(nodes), first_goal(parameters._goal())
    data = opened(np.concatenate([np.arange(*run) for run in runs]))
    check_rule(data, parameters._goal())
    known = pca.model_.groups[SUMMARY].moments if nodes else None
    # Limits may be calibrated afresh after a pass over all the steps, and then need these.
    wanted = NO_STEPS if nodes else data.rows_at(searched_steps(data))
    fresh, passes = summarise_parts(data, np.diff(runs)[:, 0], goal, whole.shape[0], known, wanted)
    summary, tree = leaves.merged(nodes, dict(zip(runs, fresh, strict=True)), files, goal.tol)
    along_time = data.time_dim is not None
    lags = summary.lags and replace(summary.lags, dated=along_time)
    summary = replace(
        summary, picked=(), lags=lags, base_period_moments=data.recipe.base_period_moments
    )
    passes += data.preliminary_passes - whole.preliminary_passes
    provenance = provenance_of(whole, summary.n_samples, ["incremental float64"], passes)
    preprocessor = Preprocessor.of(data, Scaling.identity(data.shape[1]))
    merged = PCA.of_model(Batches(parameters, preprocessor, summary, provenance, along_time).model)
    merged.set_runtime_parameters(**{name: getattr(pca, name) for name in RUNTIME_PARAMETERS})
    return merged, tree
