"""Flip the modes of a model. A mode and its opposite describe the data equally well."""

from dataclasses import replace
from typing import Any

import numpy as np

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.model.model import Model
from pca_dist.variables import MODE, OUTPUTS
from pca_dist.variables.pca import OTHER_MODE

# The fact of a model whose signs were chosen by its user.
ORIENTED = "oriented"


def flipped(model: Model[Any], flips: Array) -> Model[Any]:
    """The model with each mode times its flip, 1 or -1."""
    arrays = {}
    for name in (name for name in model.arrays if name in OUTPUTS and OUTPUTS[name].signed):
        dims = OUTPUTS[name].dims
        along_modes = flips.reshape([-1 if dim == MODE else 1 for dim in dims])
        # A rotation's other modes are the principal ones, which stay as they are.
        others = flips if OTHER_MODE in dims and name != "rotation_matrix" else 1
        arrays[name] = model.arrays[name] * along_modes * others + 0.0  # turns -0 into 0
    if not arrays:
        raise ParameterError(
            f"The modes of {model.method!r} have no one sign each, as where every cluster has its "
            "own. Leave orient out."
        )
    return model.with_arrays(**arrays)


def flips_towards(similarities: Array) -> Array:
    """For each row of (modes, references), the flip that points it along its most similar one."""
    nearest = np.take_along_axis(similarities, np.abs(similarities).argmax(axis=1)[:, None], 1)
    return np.where(nearest[:, 0] < 0, -1.0, 1.0)


def with_signs_of(model: Model[Any], reference: Model[Any]) -> Model[Any]:
    """The model with its modes along those of a reference that has the same features."""
    cosines = model.arrays["components"] @ reference.arrays["components"].T
    model = flipped(model, flips_towards(cosines))
    return as_oriented(model) if is_oriented(reference) else model


def as_oriented(model: Model[Any]) -> Model[Any]:
    return replace(model, facts={**model.facts, ORIENTED: 1})


def is_oriented(model: Model[Any]) -> bool:
    return bool(model.facts.get(ORIENTED))
