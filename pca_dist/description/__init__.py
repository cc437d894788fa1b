"""Results in words: plain text, for a terminal, a Prefect artifact or a page to lay out."""

from typing import Any

import xarray as xr

from pca_dist.description import coupled, fit, for_each, values
from pca_dist.description.text import Description
from pca_dist.store.stacking import is_stacked

__all__ = ["Description", "details", "of_model"]


def details(model: xr.Dataset) -> dict[str, Any]:
    """A model's attributes, its values by mode and its diagnostics, as JSON can hold them."""
    return for_each.details(model) if is_stacked(model) else values.details(model)


def of_model(model: xr.Dataset, location: str) -> Description:
    if is_stacked(model):
        return for_each.of_model(model, location)
    return coupled.with_own_facts(fit.of_model(model, location), values.details(model))
