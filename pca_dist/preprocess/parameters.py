"""The parameters that every method shares: which data, how it is prepared, and where to work."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, PlainSerializer

from pca_dist.preprocess.steps import as_steps, describe_step
from pca_dist.sources.selection import plain_form
from pca_dist.validation import AnyCase, Flag, Names, Size, described, plain_number

# These describe the machine and the store of a job, and leave its model as it is.
RUNTIME_PARAMETERS = ("memory_limit", "device", "unwritten")


def _seed(value: object) -> object:
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return int(value.random() * 2**31)
    return plain_number(value)


def _selection(value: object) -> object:
    if not isinstance(value, Mapping):
        return value
    return {name: plain_form(choice) for name, choice in value.items()}


Selection = Annotated[
    dict[str, Any] | None,
    BeforeValidator(_selection),
    described("A range or labels for each of some coordinates, such as {'lat': '-30..30'}."),
]
Variables = Annotated[Names, described("Which variables (for AnnData, which layer) to analyse.")]


@dataclass(kw_only=True, eq=False, repr=False)
class CommonParameters:
    """Each annotation validates its parameter, and describes it for configs and the reference."""

    center: Annotated[Flag, described("Subtract each feature's mean.")] = True
    standardize: Annotated[Flag, described("Divide each feature by its standard deviation.")] = (
        False
    )
    weights: Annotated[
        Any,
        described("Multiplies the features: 'coslat', an array, or the name of another variable."),
    ] = None
    balance_variables: Annotated[Flag, described("Give each variable the same total variance.")] = (
        False
    )
    anomalies: Annotated[
        Literal["month", "dayofyear"] | None,
        AnyCase,
        described("Remove this seasonal cycle first."),
    ] = None
    base_period: Annotated[
        Any,
        BeforeValidator(lambda period: None if period is None else plain_form(period)),
        described(
            "The dates that define the seasonal cycle, such as '1991..2020'. By default, all."
        ),
    ] = None
    steps: Annotated[
        Any,
        BeforeValidator(lambda given: as_steps(given) if given else None),
        PlainSerializer(lambda given: given and list(map(describe_step, given))),
        described("Changes to the values that come first, by name, such as 'counts'."),
    ] = None
    variables: Variables = None
    sample_dims: Annotated[
        Names,
        described("Which dimensions count samples: by default time, under any name, or the first."),
    ] = None
    select: Selection = None
    unwritten: Annotated[
        Literal["error", "fill", "skip"],
        AnyCase,
        described("What to do with absent chunks that may be lost, where the fill is a number."),
    ] = "error"
    random_state: Annotated[
        Annotated[int, Field(ge=0)] | None,
        BeforeValidator(_seed),
        described("Seeds the random parts of a fit. None draws a fresh seed each time."),
    ] = 0
    memory_limit: Annotated[
        Size, described("Such as '2GiB'. By default, half of the memory that is free.")
    ] = None
    device: Annotated[Literal["cpu", "cuda"], AnyCase, described("Where the kernels run.")] = "cpu"
