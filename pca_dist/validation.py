"""Validate parameters from their annotations, and say in plain words what is wrong.

A dataclass whose fields are annotated with these types is the one declaration of its parameters:
for Python, for configs, for the command and for Prefect's form.
"""

import difflib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields
from functools import cache
from typing import Annotated, Any, TypeVar, cast, get_type_hints

import numpy as np
import pydantic
from dask.utils import parse_bytes
from pydantic import AfterValidator, BeforeValidator, Field

from pca_dist.errors import ParameterError

T = TypeVar("T")
M = TypeVar("M", bound=pydantic.BaseModel)


def described(text: str, **constraints: Any) -> Any:
    """An annotation that describes a parameter, and may bound it."""
    return Field(description=text, **constraints)


def lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def plain_number(value: object) -> object:
    """A NumPy scalar as Python's own."""
    return value.item() if isinstance(value, np.generic) else value


def as_names(value: str | list[str] | None) -> list[str] | None:
    """Names as a list, also if they were given as text with commas."""
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _distinct(names: list[str] | None) -> list[str] | None:
    if names is not None and (not names or len(set(names)) < len(names)):
        raise ValueError("give at least one name, and each only once")
    return names


def _bytes(value: object) -> int | None:
    if value is None:
        return None
    # Dask reads a bare unit as one of it.
    if not isinstance(value, str) or any(character.isdigit() for character in value):
        with suppress(AttributeError, OverflowError, ValueError):
            return parse_bytes(cast(float | str, plain_number(value)))
    raise ValueError("give a size such as '2GiB' or '500 MB'")


def _whole(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("give a whole number")
    return value


AnyCase = BeforeValidator(lower_case)
Flag = Annotated[bool, BeforeValidator(plain_number)]
Count = Annotated[int, BeforeValidator(_whole), Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Names = Annotated[str | list[str] | None, BeforeValidator(as_names), AfterValidator(_distinct)]
Size = Annotated[int | str | None, BeforeValidator(_bytes)]


def parameter_model(declaration: type) -> type[pydantic.BaseModel]:
    """The pydantic model of a dataclass's fields."""
    return _model_of(declaration)


@cache
def _model_of(declaration: type) -> type[pydantic.BaseModel]:
    hints = get_type_hints(declaration, include_extras=True)
    declared: dict[str, Any] = {f.name: (hints[f.name], f.default) for f in fields(declaration)}
    config = pydantic.ConfigDict(extra="forbid")
    return pydantic.create_model(f"{declaration.__name__}Parameters", __config__=config, **declared)


def validated_dataclass(declaration: type[T], values: Mapping[str, Any]) -> T:
    """An instance whose fields are these values, validated and in their standard forms."""
    return declaration(**dict(validated(parameter_model(declaration), values)))


def validated(
    model: type[M], values: Mapping[str, Any], section: str = "", misplaced: Iterable[str] = ()
) -> M:
    """Validate the values under a config's `section`. `misplaced` are keys of other sections."""
    try:
        return model.model_validate(values)
    except pydantic.ValidationError as error:
        # Pydantic reports once for each member of a union. The first report of a key will do.
        problems: dict[object, str] = {}
        for problem in error.errors():
            explanation = _explain(problem, section, list(model.model_fields), misplaced)
            problems.setdefault(problem["loc"][:1], explanation)
        raise ParameterError(" ".join(problems.values())) from None


def _explain(
    problem: Mapping[str, Any], section: str, keys: list[str], misplaced: Iterable[str]
) -> str:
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
    hint = did_you_mean(name, keys).strip() or f"The keys are: {', '.join(keys)}."
    return f"Unknown key {key!r}. {hint}"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest of the known names, after a space; or else nothing."""
    spellings = {other.lower(): other for other in known}
    close = difflib.get_close_matches(name.lower(), spellings, n=1)
    return f" Did you mean {spellings[close[0]]!r}?" if close else ""
