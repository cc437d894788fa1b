"""The steps by the names that configs and results give them."""

import pkgutil
from collections.abc import Mapping
from dataclasses import asdict

from pca_dist.matrix.step import Step
from pca_dist.validation import validated_dataclass

_REGISTERED = [
    "counts:LogNormalize",
]
_CLASSES = [pkgutil.resolve_name(f"{__package__}.{name}") for name in _REGISTERED]
STEPS: dict[str, type[Step]] = {kind.name: kind for kind in _CLASSES}


def as_steps(given: object) -> list[Step]:
    """From a step, a name, a mapping with a `name` and parameters, or a list of those."""
    if isinstance(given, str):
        given = [name.strip() for name in given.split(",")]
    steps = [_as_step(step) for step in (given if isinstance(given, list | tuple) else [given])]
    if late := [step.name for step in steps[1:] if step.measures]:
        raise ValueError(
            f"give {late[0]!r} only once, and first, since it looks at all the features"
        )
    return steps


def describe_step(step: Step) -> dict[str, object]:
    """A step as JSON can hold it."""
    return {"name": step.name} | asdict(step)


def _as_step(given: object) -> Step:
    if isinstance(given, Step):
        given = describe_step(given)
    parameters = dict(given) if isinstance(given, Mapping) else {"name": given}
    if (name := str(parameters.pop("name", None)).lower()) not in STEPS:
        raise ValueError(f"{name!r} is no step. Use one of: {', '.join(STEPS)}")
    return validated_dataclass(STEPS[name], parameters)
