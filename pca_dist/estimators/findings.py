"""What a fitted PCA says about itself, as variables of its result, and back.

All of it is derived when it is first asked for, so a fit pays nothing for it.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.diagnostics import dimension, sampling
from pca_dist.diagnostics.modes import Modes
from pca_dist.diagnostics.rules import Verdict
from pca_dist.errors import DataError
from pca_dist.estimators import encoding
from pca_dist.estimators.model import Model, Saved
from pca_dist.linalg.arrays import Array, quotient
from pca_dist.solvers.scree import Scree
from pca_dist.variables import MODE
from pca_dist.variables import pca as names


def to_dataset(model: Model, method: str) -> xr.Dataset:
    found, modes, scree = model.spectrum, model.modes, model.scree
    dataset = encoding.model_to_dataset(replace(model, solved=model.shown), method)
    measures = dimension.measures(
        scree, len(found.variances), found.n_samples, int(found.scaling.valid.sum())
    )
    arrays = sampling_errors(model) | {
        "loadings": loadings(model),
        "feature_variance": np.where(found.scaling.valid, scree.feature_variances, np.nan),
        "feature_variance_ratio": feature_variance_ratio(model),
        "scree": scree.variances.copy(),
        "suggested_components": np.array([v.components for v in model.verdicts.values()]),
        "suggestion_is_minimum": np.array([v.is_minimum for v in model.verdicts.values()]),
        "dimension_measures": np.array(list(measures.values()), float),
    }
    if modes.turn is not None:
        arrays |= {"rotation_matrix": modes.turn.copy(), "mode_correlation": modes.correlations}
    extra = encoding.to_variables(arrays, model.layout)
    counted = [dim for dim in (names.SCREE_MODE, names.OTHER_MODE) if dim in extra.dims]
    coords = {dim: np.arange(1, extra.sizes[dim] + 1) for dim in counted} | {
        names.RULE: np.array(list(model.verdicts), object),
        names.MEASURE: np.array(list(measures), object),
        names.BOUND: np.array(["lower", "upper"], object),
    }
    attrs = {"rank": scree.rank, "independent_samples": scree.samples, "means": scree.means}
    variables = {name: array.variable for name, array in extra.data_vars.items()}
    dataset = dataset.drop_vars(list(variables), errors="ignore")
    return dataset.assign(variables).assign_coords(coords).assign_attrs(attrs)


def restored(model: Model, dataset: xr.Dataset) -> Model:
    """`model` is as `encoding` reads it: with the modes as users see them, and no findings."""
    shown, attrs = model.spectrum, dataset.attrs
    variances = encoding.flat(dataset, "feature_variance", model.layout)
    if variances is None:
        raise KeyError("feature_variance")
    known, count = dataset["scree"].to_numpy(), len(shown.variances)
    scree = Scree(
        known, np.nan_to_num(variances), attrs["rank"], attrs["independent_samples"], attrs["means"]
    )
    turn = dataset["rotation_matrix"].to_numpy() if "rotation_matrix" in dataset else None
    modes = Modes(known[:count], turn)
    columns = (names.RULE, "suggested_components", "suggestion_is_minimum")
    rows = zip(*(dataset[name].to_numpy().tolist() for name in columns), strict=True)
    verdicts = {rule: Verdict(*verdict) for rule, *verdict in rows}
    principal = modes.principal(shown.components)
    if (correlations := encoding.flat(dataset, "loadings", model.layout)) is None:
        raise KeyError("loadings")
    supplementary = modes.unrotated(np.nan_to_num(correlations[:, model.goal.recipe.supplementary]))
    return replace(
        model,
        solved=replace(
            shown,
            components=principal,
            variances=modes.principal_variances,
            scree=scree,
            supplementary=supplementary,
        ),
        effective_samples=dataset["effective_sample_size"].to_numpy(),
        saved=Saved(modes, verdicts),
    )


def sampling_errors(model: Model) -> dict[str, Array]:
    variances, size = model.spectrum.variances, model.effective_samples
    if size is None:
        memory = model.spectrum.autocorrelations if model.along_time else None
        size = sampling.effective_sample_size(model.scree.samples, 0 if memory is None else memory)
    sizes = np.full(len(variances), size, float)
    errors = sampling.north_errors(variances, sizes)
    known = np.concatenate([variances, model.scree.variances[len(variances) :]])
    return {
        "sampling_error": errors,
        "effective_sample_size": sizes,
        "degenerate": sampling.degenerate(known, errors),
    }


def with_measured_samples(model: Model, scores: Any) -> Model:
    """With the effective sample size that the autocorrelation of its own scores implies."""
    count = len(model.spectrum.variances)
    if not isinstance(scores, xr.DataArray) and np.ndim(scores) == 2:
        scores = xr.DataArray(np.asarray(scores), dims=("sample", MODE))
    fits = getattr(scores, "sizes", {}).get(MODE) == count
    if not fits or scores.size < count * model.spectrum.n_samples:
        raise DataError(
            f"Expected the scores of the fitted samples on {count} modes, and got shape "
            f"{np.shape(scores)}. Pass score_dataset(X).scores."
        )
    if MODE in scores.indexes:
        scores = scores.sortby(MODE)
    principal = quotient(1, model.whitening)[:, None] * model.modes.mixing
    correlations = sampling.autocorrelations(scores, principal)
    assert model.spectrum.scree is not None
    sizes = sampling.effective_sample_size(model.spectrum.scree.samples, correlations)
    return replace(model, solved=model.spectrum, effective_samples=sizes)


def loadings(model: Model) -> Array:
    found = model.spectrum
    values = model.modes.loadings(found.components, _feature_variances(model))
    values[:, model.goal.recipe.supplementary] = model.modes.rotated(found.supplementary)
    values[:, ~found.scaling.valid] = np.nan
    return values


def feature_variance_ratio(model: Model) -> Array:
    found = model.spectrum
    shares = model.modes.explained(found.components, _feature_variances(model))
    shares[model.goal.recipe.supplementary] = np.square(found.supplementary).sum(axis=0).clip(max=1)
    return encoding.masked(shares, found.scaling)


def _feature_variances(model: Model) -> Array:
    assert model.spectrum.scree is not None
    return model.spectrum.scree.feature_variances
