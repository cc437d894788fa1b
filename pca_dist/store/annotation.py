"""Annotation: a result as scanpy keeps one in an AnnData, matched to its cells and genes."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import DataError, ParameterError
from pca_dist.linalg.arrays import Array

SCORES, COMPONENTS, FACTS = ("obsm", "X_pca"), ("varm", "PCs"), ("uns", "pca")


@dataclass(frozen=True)
class Annotation:
    scores: xr.Variable  # (samples, mode), which may be lazy
    rows: Array  # the cell of each sample, or -1 if the AnnData lacks it
    components: Array | None  # (genes, mode); 0 at genes that were not analysed
    facts: dict[str, Any]

    @classmethod
    def of(cls, result: xr.Dataset, cells: pd.Index, genes: pd.Index) -> "Annotation":
        """`result` holds a model's variables and the scores."""
        if "scores" not in result or result["scores"].ndim != 2:
            raise ParameterError(
                "AnnData takes one row of scores for each cell, which this result does not have. "
                "Use one fit of the cells, with its scores."
            )
        scores, components = result["scores"], None
        rows = _places(scores, scores.dims[0], cells, "cells")
        if "components" in result and result["components"].ndim == 2:
            fitted = result["components"]
            places = _places(fitted, fitted.dims[1], genes, "genes")
            components = np.zeros((len(genes), len(fitted)))
            components[places[places >= 0]] = np.nan_to_num(fitted.to_numpy().T[places >= 0])
        parameters = json.loads(result.attrs["parameters"])
        is_masked = "highly_variable" in (parameters.get("select") or ())
        facts = {
            "params": {"zero_center": parameters["center"], "use_highly_variable": is_masked}
            | ({"mask_var": "highly_variable"} if is_masked else {}),
            "variance": result["explained_variance"].to_numpy().copy(),
            "variance_ratio": result["explained_variance_ratio"].to_numpy().copy(),
        }
        return cls(scores.variable, rows, components, facts)


def _places(values: xr.DataArray, dim: Any, names: pd.Index, what: str) -> Array:
    """Where each of the result's cells or genes is in the AnnData, by name or else by position."""
    if dim not in values.indexes:
        if values.sizes[dim] != len(names):
            raise DataError(
                f"The result has {values.sizes[dim]:,} {what} without names, and the AnnData has "
                f"{len(names):,}. Fit the AnnData itself, so that they can be matched by name."
            )
        return np.arange(len(names))
    return places_by_name(values.indexes[dim], names, what)


def places_by_name(labels: pd.Index, names: pd.Index, what: str) -> Array:
    """Where each label is among the AnnData's names, or -1. Raises if they do not match."""
    ours = labels.astype(str)
    if ours.equals(names):
        return np.arange(len(names))
    repeated = ours[ours.duplicated()].union(names[names.duplicated()]).intersection(ours)
    if len(repeated := repeated.intersection(names)):
        raise DataError(
            f"Several {what} are called {repeated[0]!r}, so they cannot be matched by name. Call "
            "obs_names_make_unique() and var_names_make_unique() on the AnnData, and fit again."
        )
    once = np.flatnonzero(~names.duplicated())
    places = names[once].get_indexer(ours)
    if (places < 0).all():
        raise DataError(
            f"The AnnData has none of the result's {what}, such as {ours[0]!r}. To score other "
            "cells into their own file, use pca-dist transform RESULT FILE FILE."
        )
    return np.where(places < 0, -1, once[places])
