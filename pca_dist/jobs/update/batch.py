"""Find the samples that a model folder has not seen."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from pca_dist.config import Config
from pca_dist.data.fields import Source
from pca_dist.data.layout import Layout
from pca_dist.data.samples import at_steps, ordered_dim, step_count
from pca_dist.data.selection import at_positions
from pca_dist.data.sources import open_source
from pca_dist.data.table import Table
from pca_dist.diagnostics.held_out import HeldOut
from pca_dist.errors import DataError
from pca_dist.estimators.base import resources_for
from pca_dist.estimators.monitor import HELD_OUT, Monitor
from pca_dist.estimators.pca import PCA
from pca_dist.jobs.update import growth, options
from pca_dist.jobs.update.seen import Seen, fingerprint, refuse
from pca_dist.store.results import read_model


@dataclass(frozen=True)
class Earlier:
    """The latest version."""

    pca: PCA
    held_out: HeldOut | None
    seen: Seen
    config: Config  # this run's, completed by the version's options

    @classmethod
    def read(cls, location: str, config: Config) -> "Earlier":
        groups = read_model(location)
        saved = json.loads(groups[""].attrs["update"])
        config = options.combined(config, saved["options"])
        monitor = Monitor.from_datasets(groups) if HELD_OUT in groups else None
        pca = monitor.estimator_ if monitor else PCA.from_datasets(groups)
        pca.set_params(**{name: getattr(config.method, name) for name in options.MAY_CHANGE})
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
    opened = open_source(config.source, settings.variables)
    dim = ordered_dim(Layout.of(opened, settings.sample_dims, ()).sample_dims)
    source, absent = _stored(opened, dim, 0, settings.unwritten)
    table = None if source is None else pca.prepare(source).table
    resources = resources_for(table, settings)
    steps = growth.filled_steps(table, growth.fill_values(opened), resources) if table else 0
    if source is None or table is None or not steps:
        raise DataError(f"No sample of {config.source} has been written yet. Try again later.")
    new = at_steps(table, np.arange(steps))
    seen = Seen.of(new, fingerprint(new, 0, resources), fingerprint(new, steps - 1, resources))
    return Batch(source, new, seen, absent + step_count(table) - steps)


def next_batch(earlier: Earlier) -> Batch:
    """Reads the new samples, and two of the old ones to see that they are still the same."""
    pca, seen, settings = earlier.pca, earlier.seen, earlier.pca.settings()
    layout: Layout = pca._fitted.layout
    names = [str(variable.name) for variable in layout.variables if variable.name is not None]
    opened = open_source(earlier.config.source, names or settings.variables)
    dim = ordered_dim(layout.sample_dims)
    if any(dim not in field.dims for field in opened.fields):
        refuse(f"has no dimension {dim!r}")
    source, absent = _stored(opened, dim, seen.steps, settings.unwritten)
    if source is None:
        refuse("has no written samples")
    table = pca.match(source, select=settings.select)
    seen.check_metadata(table)
    resources = resources_for(table, settings)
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
    added = max(0, growth.filled_steps(tail, growth.fill_values(opened), near) - 1)
    waiting = absent + step_count(tail) - 1 - added
    if not added:
        return Batch(source, None, seen, waiting)
    whole, new = (
        at_steps(table, np.arange(seen.steps + added)),
        at_steps(tail, np.arange(added) + 1),
    )
    seen.check_repeats(whole)
    counted = pca._fitted.record.absent_chunks
    unwritten = replace(new.unwritten, chunks=max(0, new.unwritten.chunks - counted))
    seen = Seen.of(whole, seen.first, fingerprint(tail, added, near))
    return Batch(source, replace(new, unwritten=unwritten), seen, waiting)


def _stored(source: Source, dim: str, known: int, policy: str) -> tuple[Source | None, int]:
    """Without the absent chunks at its end, and how many steps those hold."""
    total = max(field.sizes[dim] for field in source.fields)
    steps = growth.stored_steps(source, dim, known, policy == "fill")
    if steps in (0, total):
        return source if steps else None, total - steps
    return at_positions(source, {dim: np.arange(steps)}), total - steps
