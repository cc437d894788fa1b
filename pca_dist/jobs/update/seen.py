"""What a version has seen of its source, so that the next can tell what has changed."""

import hashlib
from dataclasses import dataclass, field, fields, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.config import Config
from pca_dist.errors import DataError
from pca_dist.jobs.update.periods import Periods
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.unwritten import describe_runs, first_and_last, runs_at
from pca_dist.preprocess.repeats import repeat_error

START_OVER = "Restore the source, or start over with --refit (in a config, refit: true)."
NO_STEPS = np.zeros(0, int)
_MOST_NAMED = 4


@dataclass(frozen=True)
class Seen:
    steps: int  # along the dimension that grows
    sizes: dict[str, int]  # of the other sample dimensions
    labels: str  # a digest
    skipped: int  # samples in absent chunks
    # The oldest folders lack the rest.
    last_label: str | None = None
    weights: str | None = None  # a digest of the variables that weight samples or features
    periods: list[list[int]] = field(default_factory=list)  # as `Periods` writes them
    # The first and last of each run of steps that was dropped, for either cause.
    gross: list[list[int]] = field(default_factory=list)
    drifted: list[list[int]] = field(default_factory=list)

    @classmethod
    def of(cls, matrix: Matrix, config: Config, periods: Periods) -> "Seen":
        labels = step_labels(matrix)
        return cls(
            steps=matrix.n_time_steps,
            sizes=_other_sizes(matrix),
            labels=_label_digest(matrix),
            skipped=int(np.diff(matrix.skipped).sum()),
            last_label=None if labels is None else str(labels[-1]),
            weights=_weight_digest(matrix, config),
            periods=periods.to_rows(),
        )

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> "Seen":
        return cls(**{key.name: saved[key.name] for key in fields(cls) if key.name in saved})

    @property
    def left_out(self) -> Array:
        """The steps that were dropped."""
        return np.unique(steps_in(self.gross + self.drifted))

    def dropping(self, gross: Array = NO_STEPS, drifted: Array = NO_STEPS) -> "Seen":
        return replace(
            self,
            gross=first_and_last(runs_at(np.union1d(steps_in(self.gross), gross))),
            drifted=first_and_last(runs_at(np.union1d(steps_in(self.drifted), drifted))),
        )

    def passed_steps(self, matrix: Matrix) -> int:
        """How many of the matrix's steps lie up to the last one seen: more than were seen, if some
        have arrived late. Refuses a matrix that has lost or rearranged any. Reads no values."""
        dim = matrix.series_dim
        if (steps := matrix.n_time_steps) < self.steps:
            refuse(f"has {steps:,} written steps along {dim!r}, and the model saw {self.steps:,}")
        if (sizes := _other_sizes(matrix)) != self.sizes:
            refuse(f"has the sizes {sizes} for {self.sizes}; only {dim!r} may grow")
        if matrix.order is not None and (np.diff(matrix.order[matrix.order >= 0]) < 0).any():
            refuse("has its features in another order")
        old = matrix.take(np.arange(self.steps))
        if _label_digest(old) != self.labels:
            labels = step_labels(matrix)
            places = np.flatnonzero(labels is not None and labels.map(str) == self.last_label)
            if len(places) and places[0] >= self.steps and not self.drifted:
                return int(places[0]) + 1
            refuse(f"has other labels on the {self.steps:,} steps of {dim!r} that the model saw")
        if (skipped := int(np.diff(old.skipped).sum())) > self.skipped:
            refuse(
                f"lacks {skipped:,} of the samples that the model has passed, and lacked "
                f"{self.skipped:,} then"
            )
        return self.steps

    def refit_cause(self, passed: Matrix, revised: Array, config: Config) -> str:
        """Why new samples cannot just be added, given the `passed` steps as they are now."""
        if late := passed.n_time_steps - self.steps:
            return f"{late:,} step(s) have arrived late, before {label_text(self.last_label)}"
        if len(revised):
            return f"values were revised within {describe_steps(passed, revised)}"
        if not self.periods:
            return "the version before kept no digests of its samples, which may have been revised"
        return "the weights were revised" if _weight_digest(passed, config) != self.weights else ""


def steps_in(runs: list[list[int]]) -> Array:
    return np.concatenate([NO_STEPS, *(np.arange(first, last + 1) for first, last in runs)])


def check_repeats(matrix: Matrix, known: int) -> None:
    """Refuse repeated labels, which an append that is run twice leaves behind."""
    dim, labels = matrix.series_dim, step_labels(matrix)
    if labels is None or labels.is_unique:
        return
    repeats = np.flatnonzero(labels.duplicated() & labels.to_flat_index().notna())
    dated = dim.lower() == "time" or are_dates(labels)
    # Other labels that have always repeated, such as classes, do not name their samples.
    if len(repeats) and (dated or 0 < known <= repeats[0]):
        remedy = "" if dated else " If the labels are meant to repeat, start over with --refit."
        raise repeat_error(dim, labels, repeats, remedy)


def refuse(problem: str) -> NoReturn:
    raise DataError(f"The source was not just appended to or revised: it {problem}. {START_OVER}")


def step_labels(matrix: Matrix) -> pd.Index | None:
    """The index along the dimension that grows, or None."""
    return _indexes(matrix).get(matrix.series_dim)


def are_dates(labels: pd.Index | None) -> bool:
    return isinstance(labels, pd.DatetimeIndex | xr.CFTimeIndex)


def label_text(label: object) -> str:
    return str(label).removesuffix(" 00:00:00")


def describe_steps(matrix: Matrix, steps: Array) -> str:
    """Name ascending steps by their positions, and the first few runs also by their labels."""
    text = f"{matrix.series_dim} {describe_runs(runs_at(steps))} (counted from 0)"
    if (labels := step_labels(matrix)) is None:
        return text
    runs = first_and_last(runs_at(steps))
    named = (" to ".join(map(label_text, labels[np.unique(run)])) for run in runs[:_MOST_NAMED])
    return f"{text}: {', '.join(named)}{', ...' * (len(runs) > _MOST_NAMED)}"


def _weight_digest(matrix: Matrix, config: Config) -> str:
    """Digest the variables that weight the matrix. They have no stamps, and are small."""
    digest, labels, weights = hashlib.sha256(), matrix.source.labels, config.method.weights
    names = weights.values() if isinstance(weights, dict) else [weights]
    for name in (*names, config.sample_weight):
        if labels is not None and isinstance(name, str) and name in labels.variables:
            digest.update(labels[name].to_numpy().astype("<f8").tobytes())
    return digest.hexdigest()


def _other_sizes(matrix: Matrix) -> dict[str, int]:
    return {dim: size for dim, size in matrix.sample_sizes.items() if dim != matrix.series_dim}


def _indexes(matrix: Matrix) -> dict[str, pd.Index]:
    indexes = {} if matrix.sample_coords is None else matrix.sample_coords.indexes
    return {dim: indexes[dim] for dim in matrix.sample_dims if dim in indexes}


def _label_digest(matrix: Matrix) -> str:
    """Digest the samples' labels, whatever width or unit they are stored in."""
    digest = hashlib.sha256()
    for index in _indexes(matrix).values():
        if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
            digest.update(index.as_unit("us").asi8.astype("<i8").tobytes())
        elif index.dtype.kind in "iuf":
            digest.update(index.to_numpy("<f8" if index.dtype.kind == "f" else "<i8").tobytes())
        else:
            digest.update("\0".join(map(str, index)).encode())
    return digest.hexdigest()
