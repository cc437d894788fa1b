"""The fitted state of a PCA: one immutable value."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pca_dist.data.layout import Layout
from pca_dist.solvers.incremental import spectrum_of
from pca_dist.solvers.problem import Goal, Spectrum, Summary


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


@dataclass(frozen=True)
class Model:
    settings: Any  # the validated parameters, as they were at the fit
    layout: Layout
    goal: Goal
    record: Record
    summary: Summary | None
    solved: Spectrum | None

    @cached_property
    def spectrum(self) -> Spectrum:
        """After `partial_fit` this is derived on first use, so a stream of batches pays once."""
        if self.solved is not None:
            return self.solved
        assert self.summary is not None
        return spectrum_of(self.summary, self.goal)
