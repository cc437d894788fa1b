"""The types of the parameters that choose and shape principal components."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from pca_dist.solvers.rank import rules
from pca_dist.validation import AnyCase, Count, described, lower_case, plain_number


def _component_count(value: object) -> int | float | None:
    value = lower_case(plain_number(value))
    if isinstance(value, str) and value not in ("all", "none"):
        with suppress(ValueError):
            share = float(value.rstrip("%")) / (100 if value.endswith("%") else 1)
            value = int(value) if value.isdigit() else share
    elif isinstance(value, str) or value is None:
        return None
    if type(value) is float and 0 < value < 1:
        return value
    # 1.0 could mean one component or all of the variance.
    if type(value) is float and value > 1 and value.is_integer():
        return int(value)
    if type(value) is int and value >= 1:
        return value
    raise ValueError(
        "give a count of at least 1, a variance fraction between 0 and 1, or None for all"
    )


def _count_or_rule(value: object) -> int | float | str | None:
    if isinstance(value, str) and (name := rules.standard_name(value)):
        return name
    try:
        return _component_count(value)
    except ValueError as error:
        raise ValueError(
            f"{error}; or a rule: {', '.join(rules.NAMES)}, or a budget such as 'error:5%' or "
            "'rmse:0.2'"
        ) from None


def _effective_samples(value: Any) -> float | str | None:
    value = lower_case(value)
    if value is None or value == "auto":
        return None if value is None else "auto"
    with suppress(TypeError, ValueError):
        if 1 < float(value) < np.inf:
            return float(value)
    raise ValueError("give a number above 1, 'auto' to measure it, or None")


def _whitening(value: object) -> object:
    value = lower_case(plain_number(value))
    return True if value == "pca" else value


ComponentsOrRule = Annotated[
    int | float | str | None,
    BeforeValidator(_count_or_rule),
    described("How many components: a count, a variance fraction, a rule's name, or None for all."),
]
Whiten = Annotated[
    bool | Literal["zca"],
    BeforeValidator(_whitening),
    described("Scale the scores to unit variance; with 'zca', also turn them back into features."),
]
Ridge = Annotated[
    float, described("Added to each variance before whitening.", ge=0, allow_inf_nan=False)
]
Rotation = Annotated[
    Literal["varimax", "promax"] | None,
    AnyCase,
    described("Rotate the components towards a few large loadings each."),
]
EffectiveSamples = Annotated[
    float | str | None,
    BeforeValidator(_effective_samples),
    described("For sampling errors. By default it is measured along time; 'auto' takes a pass."),
]
DEFAULT_TOL = 1e-6
Tolerance = Annotated[
    float,
    # 0 is scikit-learn's default, and leaves the accuracy to the solver.
    BeforeValidator(lambda tol: DEFAULT_TOL if isinstance(tol, int | float) and not tol else tol),
    described("The relative error allowed in each variance.", gt=0, lt=1),
]
SolverName = Annotated[
    Literal["auto", "gram", "tsqr", "randomized", "incremental"],
    AnyCase,
    described("Where to start. Every solver refines or hands over until it meets `tol`."),
]


@dataclass
class ScikitLearnOptions:
    """The arguments that tune scikit-learn's solvers. Ours run until they meet `tol`, so these
    are only checked. They are no part of a model or a config."""

    svd_solver: Literal["auto", "full", "covariance_eigh", "arpack", "randomized"] = "auto"
    iterated_power: Annotated[int, described("", ge=0)] | Literal["auto"] = "auto"
    n_oversamples: Count = 10
    power_iteration_normalizer: Literal["auto", "QR", "LU", "none"] = "auto"
