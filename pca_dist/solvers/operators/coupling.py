"""The modes that couple two fields: an SVD of their covariance, after any whitening."""

from dataclasses import dataclass

import numpy as np

from pca_dist.errors import DataError
from pca_dist.linalg import eigen
from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.linalg.orthogonal import signs
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.operators.leading import leading_pairs_of
from pca_dist.solvers.operators.sides import Side

# A covariance with a side as short as this is decomposed whole.
_MOST_DENSE = 600
# Below this share of the first, a singular value is rounding, and counts as 0.
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True)
class Coupling:
    """The arrays of a result: those that the fields share, and each field's own."""

    shared: dict[str, Array]
    fields: list[dict[str, Array]]


def couple(sides: list[Side], goal: Goal, iterates: bool) -> Coupling:
    """Decompose the covariance, which is never formed if it `iterates`. One more pass over each
    field, in float64, gives its weights and patterns, and measures the error."""
    decompose = _by_iteration if iterates else _from_covariance
    total, left, right = decompose(sides[0], sides[1], goal)
    if not total:
        raise DataError("Every covariance between the fields is 0, so no mode couples them.")
    singular, divisor = np.linalg.norm(left, axis=1), len(sides[0].rows) - 1
    singular[singular <= _NEGLIGIBLE * singular[0]] = 0
    vectors = [safe_divide(left, singular[:, None]), right * (singular[:, None] > 0)]
    scores = [s.basis.times(v)[:, s.rows] for s, v in zip(sides, vectors, strict=True)]
    fields, errors = [], np.zeros(len(singular))
    for side, along, own, other in zip(sides, vectors, scores, scores[::-1], strict=True):
        arrays, strengths = _field_arrays(side, along, own, other)
        rough = side.matrix.is_rough
        errors += safe_divide(np.abs(strengths - singular), singular, float(rough)) + side.error
        fields.append(arrays)
    flips = signs(fields[0]["components"])[:, None]
    for arrays in fields:
        arrays |= {name: values * flips for name, values in arrays.items() if values.ndim == 2}
    deviations = np.linalg.norm(scores, axis=2) / np.sqrt(divisor)
    shared = {
        "singular_values": singular,
        "squared_covariance_fraction": singular**2 / total,
        "correlations": safe_divide(singular, deviations.prod(axis=0)).clip(max=1),
        "error_estimate": errors,
    }
    return Coupling(shared, fields)


def _from_covariance(first: Side, second: Side, goal: Goal) -> tuple[float, Array, Array]:
    """The sum of the squared covariances, the left singular vectors times their values, and the
    right ones."""
    cross, count = first.covariance(second), goal.count or 1
    if not (total := float(np.einsum("ij,ij", cross, cross))):
        return total, cross, cross
    if min(cross.shape) <= max(_MOST_DENSE, 8 * count):
        right = eigen.of_factor(cross, count, goal.tol, max(cross.shape)).vectors
    else:
        size = cross.shape[1]
        right = leading_pairs_of(lambda v: v @ cross.T @ cross, size, goal, goal.tol / 10).vectors
    right = np.pad(right, ((0, count - len(right)), (0, 0)))
    return total, right @ cross.T, right


def _by_iteration(first: Side, second: Side, goal: Goal) -> tuple[float, Array, Array]:
    """The same from products alone, which takes many passes and little memory."""

    def there_and_back(vectors: Array) -> Array:
        return first.covariances_with(second.covariances_with(vectors, first), second)

    right = leading_pairs_of(there_and_back, second.basis.shape[1], goal, goal.tol / 10).vectors
    return first.squared_covariance(second), second.covariances_with(right, first), right


def _field_arrays(
    side: Side, vectors: Array, own: Array, other: Array
) -> tuple[dict[str, Array], Array]:
    """A field's arrays from the scores of both, and the singular values as this pass finds them."""
    matrix, divisor = side.matrix, len(side.rows) - 1
    standardised = matrix.exactly(np.ones(matrix.shape[1]))
    series = side.along_samples(np.vstack([own, other]) / divisor)
    with_own, with_other = np.split(standardised.transposed_times(series), 2)
    weights = with_other * matrix.spreads
    if side.axes is None:
        strengths = np.linalg.norm(weights, axis=1)
        weights = safe_divide(weights, strengths[:, None])
    else:
        strengths, weights = np.linalg.norm(weights @ side.axes.T, axis=1), vectors @ side.axes
    homogeneous, own_regression = _correlations_and_regression(own, with_own)
    heterogeneous, other_regression = _correlations_and_regression(other, with_other)
    explained = np.square(homogeneous) @ np.square(matrix.spreads)
    arrays = {
        "components": weights,
        "explained_variance": explained,
        "explained_variance_ratio": explained / np.square(matrix.spreads).sum(),
        "pattern": homogeneous * matrix.deviations,
        "homogeneous_pattern": homogeneous,
        "heterogeneous_pattern": heterogeneous,
        "reconstruction_patterns": own_regression * matrix.spreads,
        "prediction_patterns": other_regression * matrix.spreads,
    }
    return arrays, strengths


def _correlations_and_regression(scores: Array, covariances: Array) -> tuple[Array, Array]:
    """From the scores' covariances with standardised features: their correlations with those, and
    the least-squares coefficients of all the scores together."""
    deviations = np.linalg.norm(scores, axis=1, keepdims=True) / np.sqrt(scores.shape[1] - 1)
    correlations, unit = safe_divide(covariances, deviations), safe_divide(scores, deviations)
    inverse = np.linalg.pinv(unit @ unit.T / (scores.shape[1] - 1), hermitian=True)
    return correlations, safe_divide(inverse @ correlations, deviations)
