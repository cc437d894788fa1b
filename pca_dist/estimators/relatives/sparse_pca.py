"""Sparse PCA (Zou, Hastie and Tibshirani, 2006)."""

import warnings
from collections import Counter
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator, Field

from pca_dist.errors import ParameterError, PCADistWarning
from pca_dist.estimators import parameters as p
from pca_dist.estimators.relatives.base import (
    Components,
    Count,
    MaxIter,
    Positive,
    Relative,
    RowMap,
    explained,
    times,
)
from pca_dist.estimators.relatives.state import Found
from pca_dist.linalg.arrays import Array, quotient
from pca_dist.linalg.orthogonal import signs
from pca_dist.linalg.relatives.ascent import unconverged
from pca_dist.linalg.relatives.sparse_loadings import (
    adjusted_variances,
    default_penalties,
    elastic_net,
    on_support,
    thresholded,
)
from pca_dist.solvers.problem import Problem
from pca_dist.solvers.relatives.covariance import Covariance, footprint
from pca_dist.solvers.relatives.footprint import Footprint

_NET_FEATURES = 2048
_MOST_VISITS = 4
# The default penalty follows the components, so they may wander. Their features are then fixed.
_MOST_FREE_ITERATIONS = 100


def _listed(value: Any) -> Any:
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
    always_centres: ClassVar[bool] = False

    n_components: Components = 1
    _: KW_ONLY
    alpha: Annotated[
        Penalty | list[Penalty] | None,
        BeforeValidator(_listed),
        p.described("The L1 penalty, in units of variance. By default it suits each component."),
    ] = None
    n_nonzero: Annotated[
        Count | list[Count] | None,
        BeforeValidator(_listed),
        p.described("How many loadings are not zero, in place of a penalty."),
    ] = None
    wide: Annotated[
        p.Flag | None,
        p.described(
            "Soft-threshold in place of the elastic net. By default, if the data is wide or the "
            "sparsity is not given."
        ),
    ] = None
    ridge: Annotated[Positive, p.described("The L2 penalty, over the mean variance.")] = 1e-6
    tol: Annotated[Positive, p.described("Stop when no loading changes by more.")] = 1e-4
    max_iter: MaxIter = 10_000

    def settings(self) -> Any:
        settings = super().settings()
        if settings.alpha is not None and settings.n_nonzero is not None:
            raise ParameterError("alpha and n_nonzero both set the sparsity. Give only one.")
        given = settings.n_nonzero or settings.alpha
        if settings.n_nonzero == [] or (
            isinstance(given, list) and len(given) != settings.n_components
        ):
            raise ParameterError(
                f"The sparsity is given as {given} for n_components={settings.n_components}. Give "
                "one value, or one for each component."
            )
        return settings

    def _footprint(self, problem: Problem, settings: Any) -> Footprint:
        return footprint(
            problem, settings.n_components, None if _is_wide(problem, settings) else True
        )

    def _solve(self, problem: Problem, settings: Any) -> Found:
        data = Covariance(problem, self._footprint(problem, settings), settings.n_components)
        problem.goal.check(data.n_samples, data.frame.size)
        if np.max(settings.n_nonzero or 0) > data.frame.size:
            raise ParameterError(
                f"n_nonzero={settings.n_nonzero} is more than the {data.frame.size} feature(s) "
                "that count. Ask for fewer."
            )
        wide = _is_wide(problem, settings)
        components, cross, changes = _alternate(data, settings, wide)
        if empty := int((~components.any(axis=1)).sum()):
            warnings.warn(
                f"{empty} of the {len(components)} sparse components have no nonzero loading, so "
                "they score 0. Lower alpha, give n_nonzero, or ask for fewer components.",
                PCADistWarning,
                stacklevel=3,
            )
        flips = signs(components)[:, None]
        components, cross = components * flips + 0.0, cross * flips
        covariance = cross @ components.T
        arrays = explained(adjusted_variances(covariance), data.variances.sum()) | {
            "components": components,
            "reconstruction_patterns": np.linalg.lstsq(covariance, cross, rcond=1e-12)[0],
            "convergence": np.array(changes),
        }
        solver, facts = "thresholding" if wide else "elastic-net", {"iterations": len(changes)}
        return Found(data.frame, arrays, facts, solver, data.passes, data.n_samples)

    def _scorer(self) -> tuple[RowMap, dict[str, int]]:
        axes = self._found.arrays["components"]
        return partial(times, matrix=axes.T), {"scores": len(axes)}

    def _decoder(self) -> RowMap:
        return partial(times, matrix=self._found.arrays["reconstruction_patterns"])


def _is_automatic(settings: Any) -> bool:
    return settings.alpha is None and settings.n_nonzero is None


def _is_wide(problem: Problem, settings: Any) -> bool:
    """Whether to threshold. The two routes give different answers, so memory must not choose."""
    if settings.wide is not None:
        return bool(settings.wide)
    # Of features that move together the elastic net keeps one or two, and thresholding keeps all.
    samples, size = problem.table.shape
    return _is_automatic(settings) or size > min(samples, _NET_FEATURES)


def _alternate(data: Covariance, settings: Any, wide: bool) -> tuple[Array, Array, list[float]]:
    """The unit loadings, their product with the covariance, and each iteration's change."""
    count, unit = settings.n_components, data.variances.mean()
    # In units of the mean variance, since the lengths of covariances square them once more.
    alphas = np.broadcast_to(settings.alpha or 0.0, count) / unit
    counts = np.broadcast_to(settings.n_nonzero, count).tolist()
    gram = None if wide else data.matrix / unit + settings.ridge * np.eye(data.frame.size)
    axes, loadings, components = data.axes, np.zeros_like(data.axes), data.axes
    changes: list[float] = []
    support, visits = None, Counter[bytes]()
    for iteration in range(1, settings.max_iter + 1):
        targets = data.times(axes, stage := f"Iteration {iteration}") / unit
        if _is_automatic(settings):
            alphas = default_penalties(targets)
        if support is not None:
            loadings = np.array(list(map(partial(on_support, gram), targets, support)))
        elif wide:
            loadings = np.array(list(map(thresholded, targets, alphas, counts)))
        else:
            loadings = np.array(
                list(map(partial(elastic_net, gram), targets, alphas, counts, loadings))
            )
        lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
        if not lengths.any():
            raise ParameterError(
                f"The penalty {unit * alphas.min():g} leaves no loading. Use an alpha below "
                f"{2 * unit * np.abs(targets).max():g}, or n_nonzero."
            )
        earlier, components = components, quotient(loadings, lengths)
        cross = data.times(components, stage)
        changes.append(float(np.abs(components - earlier).max()))
        if changes[-1] <= settings.tol:
            return components, cross, changes
        # A count of loadings moves the penalty at each step, so their choice can go in circles.
        if settings.n_nonzero and ((components != 0) != (earlier != 0)).any():
            visits[chosen := np.flatnonzero(components).tobytes()] += 1
            support = components != 0 if visits[chosen] >= _MOST_VISITS else None
        if _is_automatic(settings) and iteration == _MOST_FREE_ITERATIONS:
            support = components != 0
        live = lengths[:, 0] > 0
        left, _, right = np.linalg.svd((cross / unit * lengths)[live], full_matrices=False)
        axes = np.zeros_like(axes)
        axes[live] = left @ right
    raise unconverged("Sparse PCA", settings.max_iter, settings.tol)
