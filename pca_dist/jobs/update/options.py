"""The options of a model folder: given to the first update, and reused by the rest."""

from typing import Any

from pca_dist.config import Config, make_config
from pca_dist.errors import ParameterError
from pca_dist.matrix.layout import Layout
from pca_dist.preprocess.parameters import RUNTIME_PARAMETERS

_KEPT = {"method", "sample_weight", "scores", "check", "alpha"}
_FIXED = ("sample_weight", "window")  # like the method


def kept(config: Config) -> dict[str, Any]:
    """Only a folder with a window names that, so that only such a one stops an older release."""
    return config.model_dump(mode="json", include=_KEPT | {"window"} if config.window else _KEPT)


def combined(config: Config, saved: dict[str, Any], layout: Layout | None = None) -> Config:
    """The config, with saved options for those that it does not give. Given the `layout` of
    a model that is to be added to, it refuses options that conflict with that."""
    given = config.model_dump(mode="json", exclude_unset=True)
    method = given.get("method", {})
    if layout is not None:
        # Naming what the first update chose by default changes nothing.
        chosen = {
            "variables": [variable.name for variable in layout.variables],
            "sample_dims": list(layout.sample_dims),
        }
        method = {k: v for k, v in method.items() if k not in chosen or v != chosen[k]}
        earlier = saved["method"] | {name: saved.get(name) for name in _FIXED}
        asked = method | {name: given[name] for name in _FIXED if name in given}
        for name, value in asked.items():
            if name not in RUNTIME_PARAMETERS and value != earlier.get(name, value):
                raise ParameterError(
                    f"{name}={value!r} conflicts with this model folder, which was started with "
                    f"{name}={earlier[name]!r}. Leave the option out, or start over with --refit."
                )
    return make_config(saved | given | {"method": saved["method"] | method})
