"""Parameter types. An estimator's dataclass fields, annotated with these, are its one declaration:
they validate Python arguments, configs and command options, and draw Prefect's form."""

import difflib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields
from functools import cache
from types import SimpleNamespace
from typing import Annotated, Any, Literal, TypeVar, get_type_hints

import numpy as np
import pydantic
from dask.utils import parse_bytes
from pydantic import AfterValidator, BeforeValidator, Field

from pca_dist.data.selection import plain_form
from pca_dist.diagnostics import rules
from pca_dist.errors import ParameterError

M = TypeVar("M", bound=pydantic.BaseModel)


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _plain_number(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _component_count(value: Any) -> int | float | None:
    value = _lower(_plain_number(value))
    if isinstance(value, str) and value not in ("all", "none"):
        with suppress(ValueError):
            share = float(value.rstrip("%")) / (100 if value.endswith("%") else 1)
            value = int(value) if value.isdigit() else share
    elif isinstance(value, str) or value is None:
        return None
    if type(value) is float and 0 < value < 1:
        return value
    # 1.0 could mean one component or all of the variance.
    if (type(value) is int and value >= 1) or (
        type(value) is float and value > 1 and not value % 1
    ):
        return int(value)
    raise ValueError(
        "give a count of at least 1, a variance fraction between 0 and 1, or None for all"
    )


def _count_or_rule(value: Any) -> int | float | str | None:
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
    value = _lower(value)
    if value is None or value == "auto":
        return None if value is None else "auto"
    with suppress(TypeError, ValueError):
        if 1 < float(value) < np.inf:
            return float(value)
    raise ValueError("give a number above 1, 'auto' to measure it, or None")


def _whitening(value: Any) -> Any:
    value = _lower(_plain_number(value))
    return True if value == "pca" else value


def _names(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in value.split(",")]
    return value


def _distinct(names: list[str] | None) -> list[str] | None:
    if names is not None and (not names or len(set(names)) < len(names)):
        raise ValueError("give at least one name, and each only once")
    return names


def _bytes(value: Any) -> Any:
    if isinstance(value, str) and not any(character.isdigit() for character in value):
        raise ValueError("give a size such as '2GiB' or '500 MB'")
    try:
        return None if value is None else parse_bytes(_plain_number(value))
    except (AttributeError, OverflowError, ValueError):
        raise ValueError("give a size such as '2GiB' or '500 MB'") from None


def _seed(value: Any) -> Any:
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return int(value.random() * 2**31)
    return _plain_number(value)


def _selection(value: Any) -> Any:
    return {key: plain_form(v) for key, v in value.items()} if isinstance(value, Mapping) else value


def _period(value: Any) -> Any:
    return None if value is None else plain_form(value)


AnyCase = BeforeValidator(_lower)
Names = Annotated[str | list[str] | None, BeforeValidator(_names), AfterValidator(_distinct)]
Size = Annotated[int | str | None, BeforeValidator(_bytes)]
Flag = Annotated[bool, BeforeValidator(_plain_number)]


def described(text: str, **constraints: Any) -> Any:
    return Field(description=text, **constraints)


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
    described("Independent samples, for sampling errors. 'auto' measures it in one more pass."),
]
Tolerance = Annotated[float, described("The relative error allowed in each variance.", gt=0, lt=1)]
Seed = Annotated[
    Annotated[int, Field(ge=0)] | None,
    BeforeValidator(_seed),
    described("Seeds the random parts of a fit. None draws a fresh seed each time."),
]
Variables = Annotated[Names, described("Which variables (for AnnData, which layer) to analyse.")]
SampleDims = Annotated[
    Names, described("Which dimensions count samples: by default `time`, or else the first.")
]
Selection = Annotated[
    dict[str, Any] | None,
    BeforeValidator(_selection),
    described("A range or labels for each of some coordinates, such as {'lat': '-30..30'}."),
]
Weights = Annotated[
    Any,
    described("Multiplies the features: 'coslat', an array, or the name of another variable."),
]
Anomalies = Annotated[
    Literal["month", "dayofyear"] | None, AnyCase, described("Remove this seasonal cycle first.")
]
BasePeriod = Annotated[
    Any,
    BeforeValidator(_period),
    described("The dates that define the seasonal cycle, such as '1991..2020'. By default, all."),
]
Unwritten = Annotated[
    Literal["error", "fill", "skip"],
    AnyCase,
    described("What to do with whole samples in absent chunks whose fill value is a number."),
]
MemoryLimit = Annotated[
    Size, described("Such as '2GiB'. By default, half of the memory that is free.")
]
Device = Annotated[Literal["cpu", "cuda"], AnyCase, described("Where the kernels run.")]

# These describe the machine and the store of a job, and leave its model as it is.
CIRCUMSTANCES = ("memory_limit", "device", "unwritten")


def without_circumstances(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if name not in CIRCUMSTANCES}


@cache
def parameter_model(estimator: type) -> type[pydantic.BaseModel]:
    hints = get_type_hints(estimator, include_extras=True)
    declared: dict[str, Any] = {f.name: (hints[f.name], f.default) for f in fields(estimator)}
    config = pydantic.ConfigDict(extra="forbid")
    return pydantic.create_model(f"{estimator.__name__}Parameters", __config__=config, **declared)


def settings_from(estimator: type, parameters: Mapping[str, Any]) -> SimpleNamespace:
    """An estimator's parameters, validated and in their standard forms."""
    return SimpleNamespace(**dict(validated(parameter_model(estimator), parameters)))


def validated(
    model: type[M], values: Mapping[str, Any], section: str = "", misplaced: Iterable[str] = ()
) -> M:
    """`section` is the config key that holds the values; `misplaced` are keys of other sections."""
    try:
        return model.model_validate(values)
    except pydantic.ValidationError as error:
        # Pydantic reports once for each member of a union. The first report of a key will do.
        problems: dict[Any, str] = {}
        for problem in error.errors():
            explanation = _explain(problem, section, list(model.model_fields), misplaced)
            problems.setdefault(problem["loc"][:1], explanation)
        raise ParameterError(" ".join(problems.values())) from None


def _explain(problem: Any, section: str, keys: list[str], misplaced: Iterable[str]) -> str:
    if isinstance(cause := problem.get("ctx", {}).get("error"), ParameterError):
        return str(cause)
    name = str(problem["loc"][0])
    key = f"{section}.{name}" if section else name
    if problem["type"] == "missing":
        return f"The key {key!r} is missing."
    if problem["type"] not in ("extra_forbidden", "invalid_key"):
        reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
        return f"{key}={problem['input']!r:.80} is not valid: {reason[0].lower()}{reason[1:]}."
    if name in misplaced:
        place = "at the top level" if section else "under 'method'"
        return f"The key {key!r} belongs {place}. Check its indentation."
    close = difflib.get_close_matches(name.lower(), keys, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The keys are: {', '.join(keys)}."
    return f"Unknown key {key!r}. {hint}"
