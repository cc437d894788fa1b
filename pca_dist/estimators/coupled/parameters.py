"""The parameters of the coupled methods, and the preparation of their second field."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer

from pca_dist.estimators.relative import Components
from pca_dist.matrix.step import Step
from pca_dist.model.format import SAVED_WEIGHTS
from pca_dist.preprocess.parameters import CommonParameters
from pca_dist.preprocess.steps import describe_step
from pca_dist.validation import Count, described, parameter_model, validated

Tolerance = Annotated[float, described("The relative error allowed in each mode.", gt=0, lt=1)]
# These name parts of one source, so the second field does not inherit them.
_OF_ONE_SOURCE = ("variables", "select", "index")


def _preparation(given: object) -> object:
    """Validated parameters, from a mapping or from a list of text such as "select.lat=20..80"."""
    if isinstance(given, list | tuple):
        given = _from_text(given)
    if not isinstance(given, Mapping):
        return given
    checked = validated(parameter_model(CommonParameters), given, "second")
    return {name: getattr(checked, name) for name in given}


def _from_text(items: list[str] | tuple[str, ...]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for item in items:
        key, equals, text = str(item).partition("=")
        name, _, coordinate = key.strip().partition(".")
        name = {"variable": "variables"}.get(name, name.replace("-", "_"))
        if not equals:
            raise ValueError("write each as in variables=slp or select.lat=20..80")
        if name == "select" and not coordinate:
            coordinate, _, text = text.partition("=")
        if name == "select":
            labels = [label.strip() for label in text.split(",")]
            given.setdefault(name, {})[coordinate] = {"labels": labels} if labels[1:] else labels[0]
        else:
            given[name] = None if text.strip().lower() in ("none", "null") else text
    return given


def plain_preparation(second: dict[str, Any] | None) -> Any:
    """As JSON can hold it. Weights that are an array are saved with the second field's model."""

    def plain(value: object) -> object:
        return describe_step(value) if isinstance(value, Step) else SAVED_WEIGHTS

    return json.loads(json.dumps(second, default=plain))


@dataclass(eq=False, repr=False)
class CoupledParameters:
    n_components: Components = 2
    lag: Annotated[int, described("The second field is taken so many time steps later.")] = 0
    second: Annotated[
        dict[str, Any] | None,
        BeforeValidator(_preparation),
        PlainSerializer(plain_preparation),
        described("Parameters of the second field's preparation, where it is not as the first's."),
    ] = None
    n_permutations: Annotated[
        int, Field(ge=0), described("Test each mode with so many permutations of blocks of time.")
    ] = 0
    block_length: Annotated[
        Count | None, described("The time steps in such a block. By default a tenth of them.")
    ] = None
    tol: Tolerance = 1e-6

    def _second_preparation(self, first: CommonParameters) -> dict[str, Any]:
        """The parameters in which the second field differs from the `first`."""
        not_inherited = dict.fromkeys(_OF_ONE_SOURCE)
        if not (isinstance(first.weights, str) and first.weights in ("coslat", "area")):
            not_inherited["weights"] = None
        return not_inherited | (self.second or {})
