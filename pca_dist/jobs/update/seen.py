"""What a version has seen of its source, so that the next can tell what has changed."""

import hashlib
from dataclasses import dataclass, field, fields
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.config import Config
from pca_dist.errors import DataError
from pca_dist.jobs.update.periods import Marks, Periods, label_digests, placed, run_sums
from pca_dist.jobs.update.window import date_coverage
from pca_dist.linalg.arrays import Array
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.unwritten import describe_runs, first_and_last, runs_at
from pca_dist.preprocess.repeats import repeat_error
from pca_dist.validation import as_names

START_OVER = "Restore the source, or start over with --refit (in a config, refit: true)."
NO_STEPS = np.zeros(0, int)
_MOST_NAMED = 4


@dataclass(frozen=True)
class Seen:
    """Steps are named by their keys in `Marks`, which outlast a change of their positions."""

    steps: int  # along the dimension that grows
    sizes: dict[str, int]  # of the other sample dimensions
    labels: str  # a digest
    skipped: int  # samples in absent chunks
    # Older folders lack some of the rest.
    last_label: str | None = None
    weights: str | None = None  # a digest of the variables that weight the features
    start: int = 0  # the position of the first step
    by_label: bool = False  # whether the keys are those of labels
    coverage: list[int] = field(default_factory=list)  # see `date_coverage`
    # For each period: its length, its number, the key of its last step, and its four digests.
    digests: dict[str, list[int]] = field(default_factory=dict)
    first: int = 0  # the key of the first step
    # The first and last key of each run of steps that was dropped, for either cause.
    gross: list[list[int]] = field(default_factory=list)
    drifted: list[list[int]] = field(default_factory=list)

    @classmethod
    def of(cls, matrix: Matrix, config: Config, periods: Periods, marks: Marks) -> "Seen":
        """The state of the matrix that these periods span, with no steps dropped."""
        labels, edges, by_label = step_labels(matrix), periods.edges, marks.by_label
        columns = {"lengths": periods.lengths, "numbers": periods.numbers, "values": periods.values}
        columns |= {"last": marks.keys[edges[1:] - 1], "stamps": marks.stamps(edges)}
        columns |= {name: run_sums(getattr(marks, name), edges) for name in ("keys", "covariates")}
        return cls(
            steps=matrix.n_time_steps,
            sizes=_other_sizes(matrix),
            labels=_label_digest(matrix, by_label),
            skipped=int(np.diff(matrix.skipped).sum()),
            last_label=None if labels is None else str(labels[-1]),
            weights=weight_digest(matrix, config),
            start=int(edges[0]),
            by_label=by_label,
            coverage=date_coverage(matrix, config.window),
            digests={name: column.tolist() for name, column in columns.items() if column.any()},
            first=int(marks.keys[edges[0]]),
        )

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> "Seen":
        if rows := saved.get("periods"):  # as the first release wrote them
            stops, stamps, values = np.array(rows, object).T
            columns = {"lengths": np.diff(stops, prepend=0), "numbers": stops, "last": stops - 1}
            saved = saved | {"digests": columns | {"stamps": stamps, "values": values}}
        return cls(**{key.name: saved[key.name] for key in fields(cls) if key.name in saved})

    def column(self, name: str) -> Array:
        """One entry for each period. A column of zeros is not saved."""
        values = self.digests.get(name, [0] * len(self.digests["lengths"]))
        return np.array(values, int if name in ("lengths", "numbers") else np.uint64)

    def check_sizes(self, matrix: Matrix) -> None:
        if (sizes := _other_sizes(matrix)) != self.sizes:
            refuse(f"has the sizes {sizes} for {self.sizes}; only {matrix.series_dim!r} may grow")
        if matrix.order is not None and (np.diff(matrix.order[matrix.order >= 0]) < 0).any():
            refuse("has its features in another order")

    def located(self, matrix: Matrix, marks: Marks, slides: bool) -> Periods | None:
        """The periods at their places in the source, or None if they cannot be found. Those with
        late steps are longer. The first may be shorter or empty, if the model `slides` along."""
        if not self.digests or marks.by_label != self.by_label:
            return None
        places = marks.find(np.append(np.uint64(self.first), self.column("last")))
        edges = np.append(max(0, places[0]), places[1:] + 1)
        growth = np.diff(edges) - self.column("lengths")
        is_cut = np.logical_and.accumulate(places < 0)[:-1] & slides
        is_same = (growth == 0) & (run_sums(marks.keys, edges) == self.column("keys"))
        is_known = is_cut | is_same | (growth > 0) | (not self.by_label)
        if places[-1] < 0 or (np.diff(edges) < 0).any() or not is_known.all():
            return None
        passed = matrix.take(np.arange(edges[0], edges[-1]))
        if (places[0] < 0 and not slides) or _label_digest(passed, self.by_label) != self.labels:
            return None
        if (skipped := int(np.diff(passed.skipped).sum())) > self.skipped:
            refuse(
                f"lacks {skipped:,} of the samples that the model has passed, and lacked "
                f"{self.skipped:,} then"
            )
        return Periods(edges, self.column("numbers"), self.column("values"))

    def passed_steps(self, matrix: Matrix, slides: bool) -> tuple[int, bool]:
        """For periods that cannot be located: how many steps lie up to the last one seen, and
        whether they are the same. Refuses a matrix that has lost or rearranged any."""
        dim, steps, labels = matrix.series_dim, matrix.n_time_steps, step_labels(matrix)
        old = matrix.take(np.arange(min(steps, self.steps)))
        if steps >= self.steps and _label_digest(old, False) == self.labels and not self.start:
            return self.steps, True
        places = np.flatnonzero(labels is not None and labels.map(str) == self.last_label)
        if slides and not (self.drifted and not self.by_label):
            if len(places):
                return int(places[0]) + 1, False
            if labels is None or not are_dates(labels):
                return steps, False
            if str(labels[0]) > str(self.last_label):  # it has moved on by more than it holds
                return 0, False
            refuse(f"lacks {label_text(self.last_label)}, the last date that the model saw")
        if steps < self.steps:
            refuse(f"has {steps:,} written steps along {dim!r}, and the model saw {self.steps:,}")
        if len(places) and places[0] >= self.steps and not self.drifted:
            return int(places[0]) + 1, False
        refuse(f"has other labels on the {self.steps:,} steps of {dim!r} that the model saw")


def marks_of(matrix: Matrix, config: Config, by_label: bool | None = None) -> Marks:
    """By default, steps are known by their labels if no two have the same."""
    labels, count, dim = step_labels(matrix), matrix.n_time_steps, matrix.series_dim
    by_label = labels is not None and (labels.is_unique if by_label is None else by_label)
    keys = label_digests(labels) if by_label else np.arange(count, dtype=np.uint64)
    covariates, variables = np.zeros(count, np.uint64), matrix.source.labels
    for name in (config.sample_weight, *(as_names(config.method.regress_out) or ())):
        if variables is not None and name in variables.variables:
            vector = variables[name].variable
            values = np.asarray(vector.set_dims({dim: count, **vector.sizes}).values)
            digests = label_digests(values.ravel()).reshape(count, -1)
            covariates += placed(placed(digests, np.arange(digests.shape[1])).sum(axis=1), keys)
    return Marks.of(matrix, keys, by_label, covariates)


def steps_in(runs: list[list[int]], marks: Marks) -> Array:
    """The positions in runs of keys. The source may have dropped the start of a run, or all."""
    ends = marks.find(np.array(runs, np.uint64).ravel()).reshape(-1, 2)
    return np.concatenate([NO_STEPS, *(np.arange(max(0, first), last + 1) for first, last in ends)])


def runs_of_keys(steps: Array, marks: Marks) -> list[list[int]]:
    return [marks.keys[run].tolist() for run in first_and_last(runs_at(steps))]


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


def describe_steps(matrix: Matrix, steps: Array, start: int) -> str:
    """Name ascending steps by their positions in the source, where the matrix begins at `start`,
    and the first few runs also by their labels."""
    text = f"{matrix.series_dim} {describe_runs(runs_at(start + steps))} (counted from 0)"
    if (labels := step_labels(matrix)) is None:
        return text
    runs = first_and_last(runs_at(steps))
    named = (" to ".join(map(label_text, labels[np.unique(run)])) for run in runs[:_MOST_NAMED])
    return f"{text}: {', '.join(named)}{', ...' * (len(runs) > _MOST_NAMED)}"


def weight_digest(matrix: Matrix, config: Config) -> str:
    """Digest the variables that weight the features. They have no stamps, and are small."""
    digest, labels, weights = hashlib.sha256(), matrix.source.labels, config.method.weights
    for name in weights.values() if isinstance(weights, dict) else [weights]:
        if labels is not None and isinstance(name, str) and name in labels.variables:
            digest.update(labels[name].to_numpy().astype("<f8").tobytes())
    return digest.hexdigest()


def _other_sizes(matrix: Matrix) -> dict[str, int]:
    return {dim: size for dim, size in matrix.sample_sizes.items() if dim != matrix.series_dim}


def _indexes(matrix: Matrix) -> dict[str, pd.Index]:
    indexes = {} if matrix.sample_coords is None else matrix.sample_coords.indexes
    return {dim: indexes[dim] for dim in matrix.sample_dims if dim in indexes}


def _label_digest(matrix: Matrix, by_label: bool) -> str:
    """Digest the samples' labels, whatever width or unit they are stored in. If the steps are
    known `by_label`, their periods have digests of their own."""
    digest, indexes = hashlib.sha256(), _indexes(matrix)
    for index in (indexes[dim] for dim in indexes if not (by_label and dim == matrix.series_dim)):
        if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex):
            digest.update(index.as_unit("us").asi8.astype("<i8").tobytes())
        elif index.dtype.kind in "iuf":
            digest.update(index.to_numpy("<f8" if index.dtype.kind == "f" else "<i8").tobytes())
        else:
            digest.update("\0".join(map(str, index)).encode())
    return digest.hexdigest()
