"""What new samples are held against: a model, its control limits and its drift test."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pca_dist.diagnostics.axes import Axes
from pca_dist.diagnostics.control_limits import control_limits
from pca_dist.diagnostics.drift import DriftTest
from pca_dist.diagnostics.held_out import HeldOut
from pca_dist.linalg.scaling import Recipe

# Q is a difference of squares, so this share of the total variance is lost to rounding.
_NOISE = 1e-13
# The unit of a feature that never varied: a share of its size well above float32's rounding.
_RESOLUTION = 1e-6
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class Watch:
    """A fitted PCA and its held-out rows, at one rate of false alarms."""

    fitted: Axes
    held_out: HeldOut
    recipe: Recipe
    alpha: float

    @cached_property
    def model(self) -> Axes:
        """The model that measures new samples."""
        model = self.held_out.measuring_model(self.fitted)
        if not self.recipe.standardize:
            return model
        return _with_constants_magnified(model, bool(self.recipe.balanced))

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The limits of T² and of Q."""
        values = self.held_out.values
        return control_limits(values[:, -1], values[:, -2], self.alpha, self._noise)

    @cached_property
    def drift_test(self) -> DriftTest:
        reference, unturned = self.held_out.values[:, :-1].copy(), self.held_out.unturned
        if self.recipe.center and self.held_out.substitute is None:
            # The rows were centred by the means of other fits. This model's own is 0. That does
            # not hold for a substitute, which never learns from the rows that join.
            reference[:, :-1] -= reference[:, :-1].mean(axis=0)
            unturned = unturned - unturned.mean(axis=0)
        return DriftTest(reference, self._noise, unturned)

    @property
    def has_residuals(self) -> bool:
        """Whether Q is more than rounding."""
        return bool(self.held_out.values[:, -2].mean() > self._noise)

    @property
    def _noise(self) -> float:
        return _NOISE * self.model.total_variance


def _with_constants_magnified(model: Axes, balanced: bool) -> Axes:
    """Give constant features a tiny scale. Standardising leaves them in their own units, although
    any move of one is infinitely many standard deviations."""
    scaling = model.scaling
    suspects = np.flatnonzero(scaling.valid & ((scaling.scale == 1) | balanced))
    loadings = model.components[:, suspects][model.variances > 0]
    constant = suspects[(np.abs(loadings) < _NEGLIGIBLE).all(axis=0)]
    if not len(constant):
        return model
    size = np.abs(scaling.mean[constant])
    if scaling.cycle is not None:
        size += np.abs(np.nan_to_num(scaling.cycle[:, constant])).max(axis=0)
    scale, components = scaling.scale.copy(), model.components.copy()
    scale[constant] *= np.where(size > 0, _RESOLUTION * size, _NEGLIGIBLE).clip(max=1)
    components[:, constant] = 0
    return replace(model, components=components, scaling=replace(scaling, scale=scale))
