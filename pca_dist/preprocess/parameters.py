"""The parameters that every method shares: which data, how it is prepared, and where to work."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, PlainSerializer

from pca_dist.preprocess.steps import as_steps, describe_step
from pca_dist.sources.choices import plain_form
from pca_dist.validation import (
    AnyCase,
    Count,
    Flag,
    Names,
    Positive,
    Size,
    as_names,
    described,
    plain_number,
)

# These describe the machine and the store of a job, and leave its model as it is.
RUNTIME_PARAMETERS = ("memory_limit", "device", "unwritten", "scratch")
_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES, 1)
    for spelling in (str(number), name, name[:3])
}


def _seed(value: object) -> object:
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return int(value.random() * 2**31)
    return plain_number(value)


def _selection(value: object) -> object:
    if not isinstance(value, Mapping):
        return value
    return {name: plain_form(choice) for name, choice in value.items()}


def _months(value: object) -> object:
    """Months as their numbers, from initials such as "DJF", from names, or from numbers."""
    if value is None:
        return None
    given = as_names(value) if isinstance(value, str) else np.atleast_1d(value).tolist()  # type: ignore[call-overload]
    words = [str(month).lower() for month in given or ()]
    initials = "".join(name[0] for name in _MONTH_NAMES)
    if len(words) == 1 and 1 < len(words[0]) <= 12 and words[0] in 2 * initials:
        first = (2 * initials).index(words[0])
        return [(first + later) % 12 + 1 for later in range(len(words[0]))]
    numbers = [_MONTH_NUMBERS.get(word.lstrip("0")) for word in words]
    if not numbers or None in numbers or len(set(numbers)) < len(numbers):
        raise ValueError("give initials such as 'DJF', or each month once, as in 12,1,2")
    return numbers


def _degree(value: object) -> object:
    value = plain_number(value)
    if isinstance(value, str):
        value = {"true": 1, "false": 0}.get(value.strip().lower(), value)
    return int(value) if isinstance(value, bool) else value or 0


def _scratch(value: object) -> object:
    if isinstance(value, str) and value.strip().lower() in ("false", "no", "off", "none"):
        return False
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Selection = Annotated[
    dict[str, Any] | None,
    BeforeValidator(_selection),
    described("A range or labels for each of some coordinates, such as {'lat': '-30..30'}."),
]
Variables = Annotated[Names, described("Which variables, columns or AnnData layer to analyse.")]


@dataclass(kw_only=True, eq=False, repr=False)
class CommonParameters:
    """Each annotation validates its parameter, and describes it for configs and the reference."""

    center: Annotated[Flag, described("Subtract each feature's mean.")] = True
    standardize: Annotated[
        Flag | Literal["binomial"],
        AnyCase,
        described("Divide each feature by its standard deviation; 'binomial' for genotypes."),
    ] = False
    clip: Annotated[
        Positive | None, described("Bound the standardised values, and centre them again.")
    ] = None
    weights: Annotated[
        Any,
        described("Multiplies the features: 'coslat', 'area', an array, or a variable's name."),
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
        described("The dates that define the mean and the seasons, such as '1991..2020'."),
    ] = None
    months: Annotated[
        Any, BeforeValidator(_months), described("Keep these months, as in 'DJF' or [12, 1, 2].")
    ] = None
    time_mean: Annotated[
        Literal["month", "season", "year"] | None,
        AnyCase,
        described("Average over these periods. Incomplete ones are left out."),
    ] = None
    remove_field_mean: Annotated[
        Flag, described("Subtract each sample's area-weighted mean over all the features.")
    ] = False
    detrend: Annotated[
        int,
        BeforeValidator(_degree),
        described("Remove a polynomial in time of this degree. True is 1.", ge=0, le=10),
    ] = 0
    regress_out: Annotated[Names, described("Remove these per-sample variables.")] = None
    normalize: Annotated[
        Literal["counts", "l2"] | None,
        AnyCase,
        described("Scale each sample: counts to target_sum, then log1p; or l2, to unit length."),
    ] = None
    target_sum: Annotated[
        Positive | Literal["median"], AnyCase, described("What each sample's counts add up to.")
    ] = 1e4
    top_features: Annotated[
        Count | None, described("Keep so many of the most variable features.")
    ] = None
    max_missing: Annotated[
        Annotated[float, Field(ge=0, le=1)] | None,
        described("Mask features with more than this share of gaps. By default, only empty ones."),
    ] = None
    missing: Annotated[
        Literal["error", "mean"], AnyCase, described("Other gaps: refuse them, or take the mean.")
    ] = "error"
    steps: Annotated[
        Any,
        BeforeValidator(lambda given: as_steps(given) if given else None),
        PlainSerializer(lambda given: given and list(map(describe_step, given))),
        described("Changes to the values that come first, by name, such as 'counts'."),
    ] = None
    variables: Variables = None
    index: Annotated[
        str | None,
        described("A table's column that labels the samples. By default its dates, or its ids."),
    ] = None
    n_observations: Annotated[
        Count | None, described("For a covariance or correlation matrix: its number of samples.")
    ] = None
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
    scratch: Annotated[
        str | Literal[False] | None,
        BeforeValidator(_scratch),
        described("A folder for decoded blocks and checkpoints, or False for none."),
    ] = None
    device: Annotated[Literal["cpu", "cuda"], AnyCase, described("Where the kernels run.")] = "cpu"
