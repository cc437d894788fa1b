"""A model as a matrix and an offset, if that is all that it does to a sample."""

from typing import Any

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from pca_dist.errors import MemoryLimitError, ParameterError
from pca_dist.linalg.arrays import Array, slabs
from pca_dist.linalg.projection import RowTerms
from pca_dist.matrix.resources import Resources
from pca_dist.matrix.scoring import Scorer
from pca_dist.model.model import Model
from pca_dist.preprocess.parameters import CommonParameters

_UNIT_ROWS = 256


def affine_map(estimator: Any, resources: Resources) -> xr.Dataset:
    """`matrix` and `offset`, such that `x @ matrix + offset` are the scores of complete raw rows;
    `valid`, which is false at the features that play no part; and any names of the `features`."""
    model: Model[CommonParameters] = estimator.model_
    scaling, layout, free_bytes = model.scaling, model.layout, resources.own_memory_bytes
    if model.parts:
        raise _refusal("it holds a fit for each value of a dimension (export its `estimators_`)")
    if model.parameters.time_mean:
        raise _refusal("it scores the means of periods, and not each sample")
    if scaling.follows_samples({}):
        raise _refusal("what it subtracts (seasons, a trend or covariates) depends on the sample")
    matrix, offset = _on_prepared_rows(estimator._scorer(model))
    matrix *= scaling.factor[:, None]
    offset -= scaling.mean @ matrix
    for step in reversed(model.preprocessor.steps):
        if (matrix := step.folded_into(matrix, scaling.valid)) is None:
            raise _refusal(f"its step {step.name!r} is no linear map of the model's features alone")
    if getattr(model.parameters, "whiten", None) == "zca":  # its scores go back onto the features
        if (needed := 24 * layout.whole.size**2) > free_bytes:
            raise MemoryLimitError(
                f"The matrix of this whitening needs {format_bytes(needed)}, and only "
                f"{format_bytes(free_bytes)} is free. Raise memory_limit, or use whiten=True."
            )
        back = layout.spread(model.arrays["components"], fill=0)
        matrix, offset = matrix @ back, offset @ back
    arrays = {
        "matrix": (("feature", "column"), layout.spread(matrix.T, fill=0).T),
        "offset": (("column",), offset),
        "valid": (("feature",), layout.spread(scaling.valid.astype(float), fill=0) > 0),
    }
    return xr.Dataset(arrays | _feature_names(model))


def _on_prepared_rows(scorer: Scorer) -> tuple[Array, Array]:
    """Score the origin and each unit vector, and confirm that the map is linear between them."""
    terms, features = scorer.terms, len(scorer.scaling.mean)
    if isinstance(terms, RowTerms):
        raise _refusal("its scores are no linear function of a sample")

    def scores(sums: Array, squares: Array) -> Array:
        return scorer.finish(sums, squares)[:, : scorer.outputs["scores"]]

    def of_units(part: slice) -> Array:
        units = np.eye(part.stop - part.start)
        return scores(terms.on(part)(units), np.ones(len(units)))

    probes = np.random.default_rng(0).normal(size=(4, features)) * [[0], [1], [-1e3], [1e6]]
    probed = scores(terms.on(slice(0, features))(probes), np.vecdot(probes, probes))
    matrix = np.vstack(list(map(of_units, slabs(features, _UNIT_ROWS)))) - probed[0]
    errors = np.abs(probes @ matrix + probed[0] - probed)
    if not (errors <= 1e-6 * np.abs(probed).max(axis=1, keepdims=True)).all():
        raise _refusal("its scores are no linear function of a sample")
    return matrix, probed[0].copy()


def _feature_names(model: Model[CommonParameters]) -> dict[str, tuple[tuple[str], Array]]:
    """The labels of features that lie along one dimension."""
    coords, (variable, *others) = model.layout.coords, model.layout.variables
    if others or len(variable.dims) != 1 or coords is None or variable.dims[0] not in coords:
        return {}
    return {"features": (("feature",), np.asarray(coords[variable.dims[0]], str))}


def _refusal(reason: str) -> ParameterError:
    return ParameterError(
        f"This model is not affine, so no matrix and offset can stand for it: {reason}. Score new "
        "data with transform, which applies the whole model."
    )
