"""Sparse PCA (Zou, Hastie and Tibshirani, 2006)."""

import warnings
from collections import Counter
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike
from pydantic import BeforeValidator, Field

from pca_dist.errors import ParameterError, PCADistWarning
from pca_dist.estimators.outputs import explained, times
from pca_dist.estimators.relative import Components, MaxIter, Relative
from pca_dist.estimators.weights_scorer import WeightsScorer
from pca_dist.linalg.arrays import Array, safe_divide
from pca_dist.linalg.orthogonal import signs
from pca_dist.linalg.relatives import sparse_loadings
from pca_dist.linalg.relatives.ascent import unconverged
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.scoring import RowMap, Scorer
from pca_dist.matrix.sizing import Needs
from pca_dist.model.model import Model
from pca_dist.solvers.relatives.covariance import Covariance, covariance_needs
from pca_dist.validation import Count, Flag, Positive, described

_NET_FEATURES = 2048
_MOST_VISITS = 4
# The default penalty follows the components, so they may wander. Their features are then fixed.
_MOST_FREE_ITERATIONS = 100


def _listed(value: object) -> object:
    if isinstance(value, str) and "," in value:
        return value.strip("[] ").split(",")
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


Penalty = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass(eq=False, repr=False)
class SparsePCA(Relative):
    """Components with few nonzero loadings, each of unit length.

    Give `alpha` or `n_nonzero`, as one value or one for each component. `explained_variance_` is
    adjusted: it counts only what a component adds to those before it.
    """

    method: ClassVar[str] = "sparse-pca"
    sufficient = "covariances"
    always_centres: ClassVar[bool] = False

    n_components: Components = 1
    _: KW_ONLY
    alpha: Annotated[
        Penalty | list[Penalty] | None,
        BeforeValidator(_listed),
        described("The L1 penalty, in units of variance. By default it suits each component."),
    ] = None
    n_nonzero: Annotated[
        Count | list[Count] | None,
        BeforeValidator(_listed),
        described("How many loadings are not zero, in place of a penalty."),
    ] = None
    wide: Annotated[
        Flag | None,
        described(
            "Soft-threshold in place of the elastic net. By default, if the data is wide or the "
            "sparsity is not given."
        ),
    ] = None
    ridge: Annotated[Positive, described("The L2 penalty, over the mean variance.")] = 1e-6
    tol: Annotated[Positive, described("Stop when no loading changes by more.")] = 1e-4
    max_iter: MaxIter = 10_000

    def validated(self) -> Self:
        checked = super().validated()
        if checked.alpha is not None and checked.n_nonzero is not None:
            raise ParameterError("alpha and n_nonzero both set the sparsity. Give only one.")
        given = checked.n_nonzero or checked.alpha
        is_miscounted = isinstance(given, list) and len(given) != checked.n_components
        if checked.n_nonzero == [] or is_miscounted:
            raise ParameterError(
                f"The sparsity is given as {given} for n_components={checked.n_components}. Give "
                "one value, or one for each component."
            )
        return checked

    def _needs(self, data: Matrix) -> Needs:
        return covariance_needs(data, self.n_components, whole=not _is_wide(data, self))

    def _fit(self, data: Matrix) -> Model[Self]:
        covariance = Covariance(data, self._needs(data), self._goal())
        self._goal().check(covariance.n_samples, covariance.scaling.n_active)
        if np.max(self.n_nonzero or 0) > covariance.scaling.n_active:
            raise ParameterError(
                f"n_nonzero={self.n_nonzero} is more than the {covariance.scaling.n_active} "
                "feature(s) that count. Ask for fewer."
            )
        wide = _is_wide(data, self)
        components, cross, changes = _alternate(covariance, self, wide)
        if empty := int((~components.any(axis=1)).sum()):
            warnings.warn(
                f"{empty} of the {len(components)} sparse components have no nonzero loading, so "
                "they score 0. Lower alpha, give n_nonzero, or ask for fewer components.",
                PCADistWarning,
                stacklevel=4,
            )
        flips = signs(components)[:, None]
        components, cross = components * flips + 0.0, cross * flips
        of_scores = cross @ components.T
        variances = sparse_loadings.adjusted_variances(of_scores)
        arrays = explained(variances, covariance.variances.sum()) | {
            "components": components,
            "reconstruction_patterns": np.linalg.lstsq(of_scores, cross, rcond=1e-12)[0],
            "convergence": np.array(changes),
        }
        solver = "thresholding" if wide else "elastic-net"
        facts = {"iterations": len(changes), "n_samples": covariance.n_samples}
        return self._model_of(data, covariance.scaling, arrays, facts, [solver], covariance.passes)

    def _scorer(self, model: Model["SparsePCA"]) -> Scorer:
        return WeightsScorer.of(model)

    def _decoder(self, model: Model["SparsePCA"], dtype: DTypeLike) -> RowMap:
        return times(model.arrays["reconstruction_patterns"], dtype)


def _is_automatic(parameters: SparsePCA) -> bool:
    return parameters.alpha is None and parameters.n_nonzero is None


def _is_wide(data: Matrix, parameters: SparsePCA) -> bool:
    """Whether to threshold. The two routes give different answers, so memory must not choose."""
    if parameters.wide is not None:
        return bool(parameters.wide)
    # Of features that move together the elastic net keeps one or two, and thresholding keeps all.
    samples, size = data.shape
    return _is_automatic(parameters) or size > min(samples, _NET_FEATURES)


def _alternate(
    covariance: Covariance, parameters: SparsePCA, wide: bool
) -> tuple[Array, Array, list[float]]:
    """The unit loadings, their product with the covariance, and each iteration's change."""
    count, unit = parameters.n_components, covariance.variances.mean()
    # In units of the mean variance, since the lengths of covariances square them once more.
    alphas = np.broadcast_to(parameters.alpha or 0.0, count) / unit
    counts = np.broadcast_to(np.array(parameters.n_nonzero), count).tolist()
    gram = None
    if not wide:
        gram = covariance.matrix / unit + parameters.ridge * np.eye(covariance.scaling.n_active)
    axes, loadings, components = covariance.axes, np.zeros_like(covariance.axes), covariance.axes
    changes: list[float] = []
    support, visits = None, Counter[bytes]()
    for iteration in range(1, parameters.max_iter + 1):
        targets = covariance.times(axes, stage := f"Iteration {iteration}") / unit
        if _is_automatic(parameters):
            alphas = sparse_loadings.default_penalties(targets)
        if support is not None:
            rows = map(partial(sparse_loadings.on_support, gram), targets, support)
        elif wide:
            rows = map(sparse_loadings.thresholded, targets, alphas, counts)
        else:
            rows = map(
                partial(sparse_loadings.elastic_net, gram), targets, alphas, counts, loadings
            )
        loadings = np.array(list(rows))
        lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
        if not lengths.any():
            raise ParameterError(
                f"The penalty {unit * alphas.min():g} leaves no loading. Use an alpha below "
                f"{2 * unit * np.abs(targets).max():g}, or n_nonzero."
            )
        earlier, components = components, safe_divide(loadings, lengths)
        cross = covariance.times(components, stage)
        changes.append(float(np.abs(components - earlier).max()))
        if changes[-1] <= parameters.tol:
            return components, cross, changes
        # A count of loadings moves the penalty at each step, so their choice can go in circles.
        if parameters.n_nonzero and ((components != 0) != (earlier != 0)).any():
            visits[chosen := np.flatnonzero(components).tobytes()] += 1
            support = components != 0 if visits[chosen] >= _MOST_VISITS else None
        if _is_automatic(parameters) and iteration == _MOST_FREE_ITERATIONS:
            support = components != 0
        live = lengths[:, 0] > 0
        left, _, right = np.linalg.svd((cross / unit * lengths)[live], full_matrices=False)
        axes = np.zeros_like(axes)
        axes[live] = left @ right
    raise unconverged("Sparse PCA", parameters.max_iter, parameters.tol)
