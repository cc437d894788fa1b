"""What a version has seen of its source, so that the next can tell an append from anything else."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.data.blocks import Blocks
from pca_dist.data.partition import Grid
from pca_dist.data.resources import Resources
from pca_dist.data.runner import Runner
from pca_dist.data.samples import at_steps, ordered_dim, step_count
from pca_dist.data.selection import at_positions
from pca_dist.data.table import Block, Table
from pca_dist.data.unwritten import Unwritten, describe_ranges
from pca_dist.errors import DataError
from pca_dist.jobs.update.blanks import MOST_WATCHED, Blanks, Parts
from pca_dist.linalg.arrays import dense

START_OVER = "Restore the source, or start over with --refit (in a config, refit: true)."


@dataclass(frozen=True)
class Seen:
    steps: int  # along the dimension that grows
    sizes: dict[str, int]  # of the other sample dimensions
    labels: str  # these three are digests
    first: str
    last: str
    skipped: int  # samples in absent chunks
    # The latest steps that were passed with blanks, each with its count of blank values.
    watched: list[list[int]] = field(default_factory=list)

    @classmethod
    def of(cls, table: Table, first: str, last: str, watched: list[list[int]]) -> "Seen":
        dim = ordered_dim(table.sample_dims)
        sizes = {name: size for name, size in table.sample_sizes.items() if name != dim}
        skipped = len(table.unwritten.skipped)
        labels, watched = _label_digest(table), watched[-MOST_WATCHED:]
        return cls(step_count(table), sizes, labels, first, last, skipped, watched)

    def check_metadata(self, table: Table) -> None:
        """Refuse a table that is not the one seen with more steps. Reads no values."""
        dim = ordered_dim(table.sample_dims)
        if (steps := step_count(table)) < self.steps:
            refuse(f"has {steps:,} written steps along {dim!r}, and the model saw {self.steps:,}")
        now = Seen.of(at_steps(table, np.arange(self.steps)), self.first, self.last, [])
        if now.sizes != self.sizes:
            refuse(f"has the sizes {now.sizes} for {self.sizes}; only {dim!r} may grow")
        if table.order is not None:
            refuse("has its features in another order")
        if now.labels != self.labels:
            refuse(f"has other labels on the {self.steps:,} steps of {dim!r} that the model saw")
        if now.skipped != self.skipped:
            refuse(
                f"lacks {now.skipped:,} of the samples that the model has passed, and lacked "
                f"{self.skipped:,} then"
            )

    def check_values(self, first: str, last: str) -> None:
        if (first, last) != (self.first, self.last):
            which = "first" if first != self.first else "last"
            refuse(f"has other values in the {which} sample that the model saw")

    def check_watched(self, table: Table, parts: Parts, resources: Resources) -> None:
        """Read again the steps that had blanks, in case they have been filled in."""
        if not self.watched:
            return
        steps, before = np.transpose(self.watched)
        changed = steps[Blanks.of(at_steps(table, steps), parts, resources).values != before]
        if len(changed):
            raise DataError(
                f"The source has been filled in at {ordered_dim(table.sample_dims)} "
                f"{describe_ranges(changed)} (counted from 0), which the model passed while it was "
                "blank. Take those values in with --refit (in a config, refit: true)."
            )


def check_repeats(table: Table, known: int) -> None:
    """An append that is run twice stores its samples twice, under the same labels."""
    dim = ordered_dim(table.sample_dims)
    labels = _indexes(table).get(dim)
    if labels is None or labels.is_unique:
        return
    repeats = np.flatnonzero(labels.duplicated() & labels.to_flat_index().notna())
    dated = dim.lower() == "time" or isinstance(labels, pd.DatetimeIndex | xr.CFTimeIndex)
    # Other labels that have always repeated, such as classes, do not name their samples.
    if len(repeats) and (dated or 0 < known <= repeats[0]):
        raise DataError(
            f"The source has the {dim} {labels[repeats[0]]} twice, as if an append was repeated. "
            f"Remove the repeats, at {describe_ranges(repeats)} (counted from 0), or give each "
            "sample a label of its own."
            + ("" if dated else " If the labels are meant to repeat, start over with --refit.")
        )


def refuse(problem: str) -> NoReturn:
    raise DataError(f"The source was not just appended to: it {problem}. {START_OVER}")


def fingerprint(table: Table, step: int, resources: Resources) -> str:
    """A digest of the values of one sample at this step."""
    positions = {dim: np.array([0]) for dim in table.sample_dims}
    positions[ordered_dim(table.sample_dims)] = np.array([step])
    source, nothing = at_positions(table.source, positions), Unwritten(np.zeros(0, int), 0)
    sample = replace(table, source=source, unwritten=nothing, per_sample={})
    blocks = Blocks(sample, Grid(sample.sample_axes.whole()), Runner(resources, 1))
    return str(blocks.reduce(_value_digest, "Comparing"))


def _value_digest(block: Block) -> str:
    # NaN and zero each have more than one pattern of bits.
    plain = np.nan_to_num(dense(block.values).astype("<f8"), nan=np.inf) + 0.0
    return hashlib.sha256(plain.tobytes()).hexdigest()


def _indexes(table: Table) -> dict[Any, Any]:
    indexes = {} if table.sample_coords is None else table.sample_coords.indexes
    return {dim: indexes[dim] for dim in table.sample_dims if dim in indexes}


def _label_digest(table: Table) -> str:
    """The same whatever width or unit the labels are stored in."""
    digest = hashlib.sha256()
    for index in _indexes(table).values():
        if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
            digest.update(index.as_unit("us").asi8.astype("<i8").tobytes())
        elif index.dtype.kind in "iuf":
            digest.update(index.to_numpy("<f8" if index.dtype.kind == "f" else "<i8").tobytes())
        else:
            digest.update("\0".join(map(str, index)).encode())
    return digest.hexdigest()
