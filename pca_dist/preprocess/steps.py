"""The steps by their names, in the order in which they are made."""

import pkgutil
from collections.abc import Iterable, Mapping

from pca_dist.errors import ParameterError
from pca_dist.matrix.step import Step
from pca_dist.validation import validated_dataclass

_REGISTERED = [
    "counts:LogNormalize",
    "unit_length:UnitLength",
    "field_mean:RemoveFieldMean",
    "genotypes:CheckGenotypes",
    "top_features:TopFeatures",
    "missing:DropGappy",
    "missing:FillWithMean",
    "clipping:Clip",
]
_CLASSES = [pkgutil.resolve_name(f"{__package__}.{name}") for name in _REGISTERED]
STEPS: dict[str, type[Step]] = {kind.name: kind for kind in _CLASSES}


def as_steps(given: object) -> list[Step]:
    """From a step, a name, a mapping with a `name` and parameters, or a list of those."""
    if isinstance(given, str):
        given = [name.strip() for name in given.split(",")]
    return [_as_step(step) for step in (given if isinstance(given, list | tuple) else [given])]


def steps_of(parameters: object, others: Iterable[Step]) -> tuple[Step, ...]:
    """The steps that the named parameters ask for, and `others`, unfitted and in order."""
    steps: dict[str, Step] = {}
    for step in (*others, *filter(None, (kind.of(parameters) for kind in STEPS.values()))):
        if steps.setdefault(step.name, step.unfitted()) != step.unfitted():
            raise ParameterError(
                f"Both {steps[step.name]} and {step} are asked for. Leave one out."
            )
    ordered = (steps[name] for name in STEPS if name in steps)
    return tuple(sorted(ordered, key=lambda step: not step.measures))


def describe_step(step: Step) -> dict[str, object]:
    """A step as JSON can hold it, which is without its arrays."""
    plain = vars(step).keys() - step.arrays.keys() - {*step.transient, *step.shared}
    return {"name": step.name} | {k: v for k, v in vars(step).items() if k in plain}


def _as_step(given: object) -> Step:
    if isinstance(given, Step):
        given = describe_step(given)
    parameters = dict(given) if isinstance(given, Mapping) else {"name": given}
    if (name := str(parameters.pop("name", None)).lower()) not in STEPS:
        raise ValueError(f"{name!r} is no step. Use one of: {', '.join(STEPS)}")
    return validated_dataclass(STEPS[name], parameters)
