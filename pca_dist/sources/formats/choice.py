"""Which variables of a dataset are analysed."""

from collections.abc import Sequence

import xarray as xr

from pca_dist.errors import ParameterError
from pca_dist.validation import did_you_mean

_REFERENCES = ("bounds", "climatology", "grid_mapping", "cell_measures")
_MOST_LISTED = 50


def data_variables(dataset: xr.Dataset) -> list[str]:
    """The numeric variables that are neither bounds, grid mappings nor cell measures."""
    helpers = {
        word.rstrip(":")
        for variable in dataset.variables.values()
        for key in _REFERENCES
        for word in str(variable.attrs.get(key) or variable.encoding.get(key, "")).split()
    }
    return [
        name
        for name, variable in ((str(name), value) for name, value in dataset.data_vars.items())
        if variable.ndim
        and variable.dtype.kind in "biufc"
        and name not in helpers
        and not name.endswith(("_bnds", "_bounds"))
        and not name.startswith("bounds_")
    ]


def choose(
    asked: Sequence[str] | None, candidates: Sequence[str], present: Sequence[str]
) -> list[str]:
    """The variables asked for, or else the only candidate."""
    names, known = candidates or present, set(present)
    listing = ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED) or "none"
    if asked is None:
        if len(candidates) == 1:
            return list(candidates)
        problem = "several variables" if candidates else "no numeric variable"
        raise ParameterError(
            f"The source has {problem} (it holds: {listing}). Choose with variables= or --variable."
        )
    for name in asked:
        if name not in known:
            hint = did_you_mean(name, present)
            raise ParameterError(
                f"The source has nothing called {name!r}.{hint} It holds: {listing}."
            )
    return list(dict.fromkeys(asked))


def check_chosen(asked: Sequence[str] | None, names: Sequence[str | None]) -> None:
    """Refuse a choice of variables that was ignored in opening a source with these `names`.

    Opening cannot do that itself: a model offers the names that it was fitted on to any new data.
    """
    if asked is None or set(asked) == set(names):
        return
    holds = "has no variables" if None in names else f"holds only {', '.join(map(str, names))}"
    raise ParameterError(
        f"variables={list(asked)} cannot be chosen, since this data {holds}. Leave variables out, "
        "or pass a dataset or a table. To choose among the features of an array, use select."
    )
