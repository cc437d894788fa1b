"""The modes that users see: the principal components, or a rotation of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pca_dist.linalg.arrays import Array, safe_divide


@dataclass(frozen=True)
class Modes:
    """Rotated or not, components have unit length, the variance of a mode's scores is its
    variance, and `scores @ components` is the same reconstruction."""

    principal_variances: Array
    turn: Array | None = None  # (modes, modes), as `linalg.rotation` gives it

    @cached_property
    def variances(self) -> Array:
        if self.turn is None:
            return self.principal_variances
        return np.square(self.turn) @ self.principal_variances

    @cached_property
    def mixing(self) -> Array:
        """Components are `mixing @ principal components`. Null modes stay as they are."""
        if self.turn is None:
            return np.eye(len(self.variances))
        return _deviations(self.principal_variances) * self.turn / _deviations(self.variances).T

    @cached_property
    def unmixing(self) -> Array:
        """The inverse of `mixing`, formed from the turn because that is well conditioned. Scores
        are `principal scores @ unmixing`."""
        return _deviations(self.variances) * self._unturn / _deviations(self.principal_variances).T

    @property
    def correlations(self) -> Array:
        return self._unturn.T @ self._unturn

    def components(self, principal: Array) -> Array:
        return principal if self.turn is None else self.mixing @ principal

    def principal(self, components: Array) -> Array:
        return components if self.turn is None else self.unmixing @ components

    def rotated(self, correlations: Array) -> Array:
        """Correlations with these modes' scores, from those with the principal scores."""
        return correlations if self.turn is None else self._unturn.T @ correlations

    def loadings(self, principal: Array, feature_variances: Array) -> Array:
        """The correlation of each mode's scores with each feature; 0 for a constant feature."""
        loadings = self.rotated(np.sqrt(self.principal_variances)[:, None] * principal)
        loadings *= safe_divide(1, np.sqrt(feature_variances))
        return np.clip(loadings, -1, 1, out=loadings)

    def explained(self, principal: Array, feature_variances: Array) -> Array:
        """The share of each feature's variance, which no rotation changes."""
        explained = np.einsum("i,ij,ij->j", self.principal_variances, principal, principal)
        return safe_divide(explained, feature_variances).clip(max=1)

    @cached_property
    def _unturn(self) -> Array:
        return np.eye(len(self.variances)) if self.turn is None else np.linalg.inv(self.turn)


def _deviations(variances: Array) -> Array:
    """A row of standard deviations, with 1 for a null mode."""
    return np.sqrt(np.where(variances > 0, variances, 1))[None]
