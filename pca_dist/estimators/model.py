"""The fitted state of a PCA: one immutable value."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from pca_dist.data.layout import Layout
from pca_dist.data.table import Table
from pca_dist.data.unwritten import ranges
from pca_dist.diagnostics import rules
from pca_dist.diagnostics.choice import spectrum_by_rule
from pca_dist.diagnostics.modes import Modes
from pca_dist.linalg.arrays import Array, quotient
from pca_dist.solvers.problem import Goal, Spectrum, Summary
from pca_dist.solvers.scree import Scree
from pca_dist.solvers.solve import solver_of


@dataclass(frozen=True)
class Record:
    """How a model came about. Each field is an attribute of its result."""

    solver: str
    attempts: list[str]
    passes: int
    source: str
    empty_samples: int  # all NaN, the skipped ones included
    skipped_samples: list[list[int]]  # first and last of each run of samples in absent chunks
    absent_chunks: int  # others, read as the fill value
    versions: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, counted: int, attempts: Sequence[str], passes: int) -> "Record":
        """`counted` of the table's samples held values."""
        return cls(
            solver=solver_of(attempts),
            attempts=list(attempts),
            passes=passes,
            source=table.source.location or "",
            empty_samples=table.shape[0] - counted,
            skipped_samples=ranges(table.unwritten.skipped),
            absent_chunks=table.unwritten.chunks,
        )

    def after(self, earlier: "Record", counted: int) -> "Record":
        """For a batch that follows earlier ones, in which `counted` samples held values."""
        offset = counted + earlier.empty_samples
        skipped = [[offset + first, offset + last] for first, last in self.skipped_samples]
        return replace(
            self,
            empty_samples=earlier.empty_samples + self.empty_samples,
            skipped_samples=earlier.skipped_samples + skipped,
            absent_chunks=earlier.absent_chunks + self.absent_chunks,
        )


@dataclass(frozen=True)
class Saved:
    """What a result holds that is not derived again when it is loaded."""

    modes: Modes
    verdicts: dict[str, rules.Verdict]


@dataclass(frozen=True)
class Model:
    settings: Any  # the validated parameters, as they were at the fit
    layout: Layout
    goal: Goal
    record: Record
    summary: Summary | None
    solved: Spectrum | None
    effective_samples: Array | None = None  # one number, or one for each mode
    saved: Saved | None = None
    along_time: bool = False  # whether sampling errors allow for the scores' autocorrelation

    @cached_property
    def spectrum(self) -> Spectrum:
        """After `partial_fit` this is derived on first use, so a stream of batches pays once."""
        if self.solved is not None:
            return self.solved
        assert self.summary is not None
        return spectrum_by_rule(self.summary, self.goal, self.settings.n_components)

    @cached_property
    def modes(self) -> Modes:
        if self.saved is not None:
            return self.saved.modes
        return Modes.of(self.spectrum.components, self.spectrum.variances, self.settings.rotation)

    @cached_property
    def shown(self) -> Spectrum:
        """The modes as users see them. `spectrum` is always unrotated, and so orthonormal."""
        found, modes = self.spectrum, self.modes
        if modes.turn is None:
            return found
        components, errors = modes.components(found.components), found.errors
        errors = np.full_like(errors, errors.max())
        return replace(found, components=components, variances=modes.variances, errors=errors)

    def with_signs_of(self, reference: "Model") -> "Model":
        """This model, with each mode pointing the same way as the reference's most similar one."""
        spectrum, modes = self.spectrum, self.modes
        flips = _flips(spectrum.components, reference.spectrum.components)
        if modes.turn is not None:
            shown = _flips(self.shown.components, reference.shown.components)
            modes = replace(modes, turn=shown[:, None] * modes.turn * flips)
        return replace(self, solved=spectrum.flipped(flips), saved=Saved(modes, self.verdicts))

    @cached_property
    def whitening(self) -> Array:
        """Null components score 0: their rounding noise is not scaled up to unit variance."""
        if not self.settings.whiten:
            return np.ones(len(self.spectrum.variances))
        return quotient(1, np.sqrt(self.modes.variances + self.settings.whiten_ridge))

    @cached_property
    def scree(self) -> Scree:
        return self.spectrum.full_scree()

    @cached_property
    def verdicts(self) -> dict[str, rules.Verdict]:
        """Every rule that reads no data, and the one that chose k."""
        if self.saved is not None:
            return self.saved.verdicts
        uneven = self.scree.samples < (1 - 1e-9) * self.spectrum.n_samples
        unfit = rules.misled(self.goal.recipe.has_base_period, uneven)
        found = {n: rules.verdict(n, self.scree) for n in rules.SIDE_BY_SIDE if n not in unfit}
        asked = self.settings.n_components
        if isinstance(asked, float | str):
            name = asked if isinstance(asked, str) else f"{100 * asked:.12g}%"
            found[name] = rules.Verdict(len(self.spectrum.variances))
        return found


def _flips(components: Array, reference: Array) -> Array:
    cosines = components @ reference.T
    nearest = cosines[np.arange(len(cosines)), np.abs(cosines).argmax(axis=1)]
    return np.where(nearest < 0, -1.0, 1.0)
