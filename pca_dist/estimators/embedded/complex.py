"""ComplexPCA: PCA of a field of vectors in a plane."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from pca_dist.errors import DataError, ParameterError
from pca_dist.estimators.embedded.phases import WithPhases
from pca_dist.linalg.arrays import Array, read_only
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.sizing import Plan
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.solvers.operators.embeddings import Embedding, Paired
from pca_dist.solvers.operators.prepared import PreparedMatrix
from pca_dist.sources.complex_values import PARTS, in_parts
from pca_dist.validation import as_names


@dataclass(eq=False, repr=False)
class ComplexPCA(WithPhases):
    """Complex EOFs of a vector field, such as wind: each mode is a map of arrows that a complex
    score stretches and turns.

    The data is complex, or two variables on one grid: the real part, and then the imaginary part.
    """

    method: ClassVar[str] = "complex-pca"

    @property
    def components_(self) -> Array:
        """(n_components, places), complex; NaN at masked places."""
        return read_only(_joined(self.model_.public_array("components")))

    def validated(self) -> Self:
        parameters = super().validated()
        if parameters.balance_variables or parameters.top_features or parameters.clip:
            raise ParameterError(
                "balance_variables, top_features and clip would treat the two parts of a vector "
                "differently, and so turn it. Leave them out for ComplexPCA."
            )
        return parameters

    def inverse_transform(self, X: object) -> Any:
        """Turn complex scores back into data, which is complex if that of the fit was."""
        restored, variables = super().inverse_transform(X), self.model_.layout.variables
        if tuple(variable.name for variable in variables) != PARTS:
            return restored
        if isinstance(restored, xr.Dataset):
            return restored[PARTS[0]] + 1j * restored[PARTS[1]]
        return _joined(restored).reshape(*restored.shape[:-1], *variables[0].shape)

    def _open(self, X: object, sample_weight: object) -> Matrix:
        parts = in_parts(X, as_names(self.variables))
        owner = self if parts is None else replace(self, variables=None)
        data = WithPhases._open(owner, X if parts is None else parts, sample_weight)
        variables = data.layout.variables
        if len(variables) != 2 or list(variables[0].sizes.items()) != [*variables[1].sizes.items()]:
            held = ", ".join(f"{v.name or 'an array'} {v.sizes}" for v in variables)
            raise DataError(
                f"ComplexPCA needs complex values, or two variables on one grid, as in "
                f"variables=['u', 'v']. The data holds {held}. For waves in one, use HilbertPCA."
            )
        if _halves_differ(data.recipe.weights):
            raise ParameterError("The two parts of a vector need the same weights. Give one array.")
        return data

    def _match(self, X: object, chosen: CommonParameters) -> Matrix:
        parts = in_parts(X, as_names(chosen.variables or self.variables))
        if parts is None:
            return super()._match(X, chosen)
        return super()._match(parts, replace(chosen, variables=None))

    def _prepared(self, data: Matrix, plan: Plan) -> PreparedMatrix:
        matrix = super()._prepared(data, plan)
        if _halves_differ(data.layout.spread(1.0 * matrix.scaling.valid) == 1):
            raise DataError("The two parts are masked at different places. Give both one mask.")
        if self.standardize:  # the vector as a whole, since a scale for each part would turn it
            lengths = np.tile(np.hypot(*np.split(matrix.deviations, 2)), 2)
            matrix.scaling = replace(matrix.scaling, scale=np.where(lengths > 0, lengths, 1))
            matrix.spreads = matrix.deviations * matrix.scaling.factor
        return matrix

    def _embedding(self, data: Matrix, present: Array | None = None) -> Embedding:
        return Paired([np.arange(data.shape[0]) if present is None else np.flatnonzero(present)])

    def _as_features(self, values: Array) -> Array:
        return np.hstack([values.real, values.imag])

    def _on_features(self, values: Array) -> Array:
        return np.tile(values, 2)

    def _whole_components(self) -> Array:
        return _joined(self.model_.arrays["components"])


def _halves_differ(values: Array) -> bool:
    first, second = np.split(values, 2)
    return not np.array_equal(first, second)


def _joined(values: Array) -> Array:
    real, imaginary = np.split(values, 2, axis=-1)
    return real + 1j * imaginary
