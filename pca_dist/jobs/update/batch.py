"""Find the samples that a model folder has not seen."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NoReturn

import numpy as np

from pca_dist.config import Config
from pca_dist.data.blocks import Blocks
from pca_dist.data.fields import Source
from pca_dist.data.layout import Layout
from pca_dist.data.partition import Grid
from pca_dist.data.resources import Resources
from pca_dist.data.runner import Runner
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
from pca_dist.jobs.update.seen import Seen, check_repeats, fingerprint, refuse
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
        config = options.combined(config, saved["options"], pca.model_.layout)
        pca.set_params(**{name: getattr(config.method, name) for name in CIRCUMSTANCES})
        return cls(pca, monitor.held_out_ if monitor else None, Seen(**saved["seen"]), config)


@dataclass(frozen=True)
class Batch:
    source: Source  # opened once, so a store that grows meanwhile is taken as it was
    new: Table | None  # None if there is nothing to add
    seen: Seen  # once they are added
    waiting: int  # steps at the end of the source that are not written yet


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
    first, last = fingerprint(new, 0, resources), fingerprint(new, steps - 1, resources)
    seen = Seen.of(new, first, last, blanks.to_watch(0, steps, 0))
    return Batch(source, new, seen, absent + step_count(table) - steps)


def next_batch(earlier: Earlier) -> Batch:
    """Reads the new samples, and a few old ones to see that they are still the same."""
    pca, seen, settings = earlier.pca, earlier.seen, earlier.pca.settings()
    layout: Layout = pca.model_.layout
    names = [str(variable.name) for variable in layout.variables if variable.name is not None]
    opened = open_input(earlier.config.source, names or settings.variables)
    dim = ordered_dim(layout.sample_dims)
    if any(dim not in field.dims for field in opened.fields):
        refuse(f"has no dimension {dim!r}")
    source, absent = _stored(opened, dim, seen.steps, settings.unwritten)
    if source is None:
        refuse("has no written samples")
    table = pca.match(source, select=settings.select)
    seen.check_metadata(table)
    resources, parts = resources_for(table, settings), Parts.of(table)
    seen.check_watched(table, parts, resources)
    # From the last sample seen, which mostly shares its chunk with the first new ones.
    tail = at_steps(table, np.arange(seen.steps - 1, step_count(table)))
    if growth.is_small(tail, resources):
        # Decoding the first sample's chunk may take as long as all the new samples.
        with ThreadPoolExecutor(1) as pool:
            reading = pool.submit(fingerprint, table, 0, resources)
            tail, first = growth.in_memory(tail, resources), reading.result()
    else:
        first = fingerprint(table, 0, resources)
    near = resources_for(tail, settings)
    seen.check_values(first, fingerprint(tail, 0, near))
    blanks = Blanks.of(tail, parts, near)
    stop, usual = blanks.end, blanks.first_blank == 0
    if settings.unwritten != "fill" and blanks.before_unusual(usual) < stop:
        stop = blanks.before_unusual(usual | usual_before(table, seen.steps, parts, resources))
    if stop < blanks.end:
        _warn_of_blank(dim, seen.steps - 1 + stop)
    added = max(0, stop - 1)
    waiting = absent + step_count(tail) - 1 - added
    if not added:
        return Batch(source, None, seen, waiting)
    whole = at_steps(table, np.arange(seen.steps + added))
    new = at_steps(tail, np.arange(added) + 1)
    check_repeats(whole, seen.steps)
    masked = np.count_nonzero(~pca.model_.spectrum.scaling.valid)
    for step in np.flatnonzero(blanks.gaps[1:stop] > masked)[:1]:
        _refuse_gap(table, seen.steps + step, pca, resources)
    counted = pca.model_.record.absent_chunks
    unwritten = replace(new.unwritten, chunks=max(0, new.unwritten.chunks - counted))
    watched = seen.watched + blanks.to_watch(1, stop, seen.steps - 1)
    seen = Seen.of(whole, seen.first, fingerprint(tail, added, near), watched)
    return Batch(source, replace(new, unwritten=unwritten), seen, waiting)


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
    part = at_steps(table, steps)
    blocks = Blocks(part, Grid(part.sample_axes.whole()), Runner(resources, 1))
    values = blocks.reduce(attrgetter("values"), "Locating the gaps")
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
