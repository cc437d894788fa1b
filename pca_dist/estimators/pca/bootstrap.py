"""Confidence intervals for a PCA, by a block bootstrap that reads no data for its replicates.

One pass sums the products of the leading principal scores over short stretches of the series. A
replicate weights those stretches anew, and solves a small eigenproblem. What lies beyond the
leading scores is far weaker than the modes, so its effect on them is linear: the same pass sums
the variance that it adds to each feature of each component.
"""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

import numpy as np
import scipy.special
import xarray as xr

from pca_dist.diagnostics import resampling
from pca_dist.diagnostics.modes import Modes
from pca_dist.errors import DataError, ParameterError
from pca_dist.estimators.pca.findings import modes_of, principal_axes
from pca_dist.estimators.pca.stretches import Summed, summed_by_stretch
from pca_dist.linalg.arrays import Array, safe_divide, spread
from pca_dist.linalg.replicates import matched_modes
from pca_dist.linalg.rotation import rotation
from pca_dist.matrix.matrix import Matrix
from pca_dist.model.model import Model
from pca_dist.model.variables import to_variables
from pca_dist.solvers.goal import Goal
from pca_dist.solvers.rank.search import principal_components
from pca_dist.validation import Count, described
from pca_dist.variables.inference import BOOTSTRAP

if TYPE_CHECKING:
    from pca_dist.estimators.pca import PCA

# Up to this many dimensions, the basis holds them all, and the replicates are exact.
_WHOLE_BASIS = 128
_LEAST_FURTHER_MODES = 32
# The further modes only have to span the next strongest directions roughly.
_BASIS_TOL = 0.05
# Each replicate of a rotated model is rotated anew, by at most so many of the features.
_ROTATED_FEATURES = 2000
_LEAST_SAMPLES = 2 * resampling.LEAST_BLOCKS


@dataclass(frozen=True)
class Resampling:
    n: Annotated[Count, described("How many replicates.", ge=2)] = 1000
    alpha: Annotated[float, described("How often an interval may miss.", gt=0, lt=1)] = 0.05
    block_length: Annotated[Count | None, described("Samples in a block.")] = None


def intervals(model: Model["PCA"], data: Matrix, asked: Resampling, seed: int | None) -> xr.Dataset:
    """The intervals of a model, given the samples that it was fitted on."""
    samples, active = model.facts["n_samples"], model.scaling.active
    if samples < _LEAST_SAMPLES:
        raise DataError(f"A bootstrap needs {_LEAST_SAMPLES} samples, and the fit had {samples}.")
    if resampling.LEAST_BLOCKS * (asked.block_length or 1) > samples:
        raise ParameterError(
            f"block_length={asked.block_length} leaves too few blocks of {samples:,} samples. Give "
            f"at most {samples // resampling.LEAST_BLOCKS:,}, or leave it out."
        )
    rng, basis = np.random.default_rng(seed), _basis(model, data, seed)
    summed = summed_by_stretch(model, data, basis, asked.n)
    _check_same_samples(model, summed)
    blocks = _Blocks.of(model, summed, asked.block_length)
    replicates = _Replicates.of(model, summed, basis, blocks.length, asked.n, rng)
    # Student's t allows for the noise in a spread that rests on few blocks. Squares have heavy
    # tails, which halves the degrees of freedom in the spread of a variance.
    reach, wider = scipy.special.stdtrit([blocks.freedom, blocks.freedom / 2], 1 - asked.alpha / 2)
    outside = summed.outside_variances()
    # Noise that a component has taken up adds to its variance, and leaves less of its length.
    kept = (1 - outside.sum(axis=1)).clip(0.25)
    components = model.active("components")
    squares = blocks.widening[:, None] * replicates.component_squares(basis) + outside
    errors = np.sqrt(squares + np.square(components * (1 - np.sqrt(kept))[:, None]))
    ends = {
        "_lower": (components - reach * errors),
        "": components,
        "_upper": components + reach * errors,
    }
    arrays = {
        f"components{end}": model.scaling.masked(spread(values.clip(-1, 1), active))
        for end, values in ends.items()
    }
    for name, ratios in replicates.ratios.items():
        estimate, logs = model.arrays[name].copy(), np.log(ratios.clip(1e-300))
        bias = blocks.widening * logs.mean(axis=0) - np.log(kept)
        half = wider * np.sqrt(blocks.widening) * logs.std(axis=0, ddof=1)
        upper = estimate * np.exp((half - bias).clip(0, 700))
        arrays[name] = estimate
        arrays[f"{name}_lower"] = estimate * np.exp((-half - bias).clip(max=0))
        arrays[f"{name}_upper"] = upper.clip(max=1) if name.endswith("ratio") else upper
    arrays["congruence"] = replicates.congruence * np.sqrt(kept)
    attrs = {"replicates": asked.n, "alpha": asked.alpha, "block_length": blocks.samples}
    return to_variables(arrays, model.layout, BOOTSTRAP).assign_attrs(attrs)


def _basis(model: Model["PCA"], data: Matrix, seed: int | None) -> Array:
    """Orthonormal rows along the active features: the model's principal axes, then the next."""
    own, active = principal_axes(model).components, model.scaling.active
    most = min(model.facts["n_samples"], data.shape[0], model.scaling.n_active)
    size = (
        most if most <= _WHOLE_BASIS else min(most, len(own) + max(len(own), _LEAST_FURTHER_MODES))
    )
    if size > len(own):
        further = principal_components(data, Goal(size, _BASIS_TOL, seed=seed)).components
        own = np.concatenate([own, further[len(own) :]])
    return np.linalg.qr(own[:, active].T)[0].T


def _check_same_samples(model: Model["PCA"], summed: Summed) -> None:
    facts, stretches = model.facts, summed.stretches
    covariance, total = stretches.scatter(np.ones(len(stretches.outside)), model.parameters.center)
    known = np.append(
        modes_of(model).principal_variances[: len(covariance)], facts["total_variance"]
    )
    measured = np.append(covariance.diagonal()[: len(known) - 1], total)
    tolerance = max(1e-4, 10 * model.parameters.tol)
    if summed.samples != facts["n_samples"] or not np.allclose(
        measured, known, tolerance, 1e-9 * total
    ):
        raise DataError(
            f"These are not the samples of the fit: {summed.samples:,} with a total variance of "
            f"{total:.6g}, against {facts['n_samples']:,} with {facts['total_variance']:.6g}. Pass "
            "the fitted data and any sample_weight, or fit again."
        )


@dataclass(frozen=True)
class _Blocks:
    """How the stretches are drawn, and what that hides of the modes' persistence."""

    length: int  # in stretches
    samples: int  # in one block
    widening: Array  # (modes,): multiplies the variance among the replicates
    freedom: float

    @classmethod
    def of(cls, model: Model["PCA"], summed: Summed, asked: int | None) -> "_Blocks":
        """Persistence is judged from one sample to the next, and from stretch to stretch, which
        also shows a slow variation under noise."""
        count, steps = len(summed.stretches.outside), summed.samples
        # The squares of red noise, whose mean is its variance, forget twice as fast as it does.
        near = summed.score_persistence.clip(0) ** 2
        far = resampling.persistence_of(summed.stretch_variances)
        if asked is None:
            length = max(
                resampling.block_length_for(float(far.max()), count),
                round(resampling.block_length_for(float(near.max()), steps) * count / steps),
            )
        else:
            length = max(1, round(asked * count / steps))
        samples = max(1, round(length * steps / count))
        widening = np.maximum(
            resampling.lost_at_joins(near, samples, steps),
            resampling.lost_at_joins(far, length, count),
        )
        return cls(length, samples, widening, min(1.5 * count / length, count) - 1)


@dataclass(frozen=True)
class _Replicates:
    """How the replicates differ from the samples themselves."""

    ratios: dict[str, Array]  # (replicates, modes): of the variances, and of their shares
    moments: Array  # (modes, basis, basis): the mean products of the change of each axis
    congruence: Array

    @classmethod
    def of(
        cls,
        model: Model["PCA"],
        summed: Summed,
        basis: Array,
        length: int,
        count: int,
        rng: np.random.Generator,
    ) -> "_Replicates":
        voters = basis[:, np.sort(rng.permutation(basis.shape[1])[:_ROTATED_FEATURES])]
        shown = partial(_shown, model.parameters.rotation, model.n_components, voters)
        modes, stretches = model.active("components") @ basis.T, summed.stretches

        def replicate(counts: Array) -> tuple[Array, Array, Array]:
            covariance, total = stretches.scatter(counts, model.parameters.center)
            variances, axes = matched_modes(covariance, modes, shown)
            return variances, safe_divide(variances, total), axes

        steps = len(stretches.outside)
        variance, share, axes = replicate(np.ones(steps))
        drawn = (replicate(resampling.block_counts(steps, length, rng)) for _ in range(count))
        variances, shares, turned = map(np.array, zip(*drawn, strict=True))
        changes = (turned - axes).transpose(1, 0, 2)
        ratios = {
            "explained_variance": safe_divide(variances, variance, 1),
            "explained_variance_ratio": safe_divide(shares, share, 1),
        }
        congruence = np.einsum("rmb,mb->m", turned, axes) / count
        return cls(ratios, changes.mT @ changes / count, congruence)

    def component_squares(self, basis: Array) -> Array:
        """(modes, features): the mean squared change of each component."""
        return np.array([np.einsum("bf,bf->f", each @ basis, basis) for each in self.moments]).clip(
            0
        )


def _shown(
    method: str | None, count: int, voters: Array, variances: Array, axes: Array
) -> tuple[Array, Array]:
    """A replicate's modes, rotated as the model's were. Unrotated, any of them may be a match."""
    if method is None:
        return variances, axes
    variances, axes = variances[:count], axes[:count]
    modes = Modes(variances, rotation(np.sqrt(variances)[:, None] * axes @ voters, method))
    return modes.variances, modes.components(axes)
