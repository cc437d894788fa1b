"""The fits for each value of a dimension, in words."""

from typing import Any

import xarray as xr

from pca_dist.description import fit as single
from pca_dist.description import values
from pca_dist.description.text import Description, Detail, counted
from pca_dist.store.stacking import FOR_EACH, choice_of, unstacked

_MOST_ROWS = 50
_MEASURES = ("participation ratio", "modes for 90%")


def details(model: xr.Dataset) -> dict[str, Any]:
    dim = model.attrs[FOR_EACH]
    labels, fits = map(str, model.indexes[dim]), list(map(values.details, unstacked(model)))
    shared = {name: fits[0][name] for name in ("source", "parameters", "versions")}
    select = (shared["parameters"]["select"] or {}) | choice_of(model.attrs)
    shared["parameters"] = shared["parameters"] | {"select": select or None}
    by_label = dict(zip(labels, fits, strict=True))
    return {"method": FOR_EACH, FOR_EACH: dim, **shared, "fits": by_label}


def of_model(model: xr.Dataset, location: str) -> Description:
    dim, fits = model.attrs[FOR_EACH], details(model)["fits"]
    first, passes = next(iter(fits.values())), model.attrs["passes"]
    solvers = sorted({fit["attempts"][-1] for fit in fits.values()})
    facts = {
        "source": first["source"],
        "solver": Detail(f"{', '.join(solvers)}, {counted(passes, 'pass', 'es')}"),
        "rotation": first["parameters"].get("rotation"),
        "accuracy": "error_estimate" in model
        and Detail(single.accuracy(float(model["error_estimate"].max()))),
        "table": len(fits) > _MOST_ROWS and f"shows the first {_MOST_ROWS} fits",
        "result": location,
    }
    rows = zip(list(fits.items())[:_MOST_ROWS], unstacked(model), strict=False)
    features = values.nouns_in(next(iter(unstacked(model)))).feature.counted(first["n_features"])
    return Description(
        f"{counted(len(fits), 'fit')} of {features}, one for each {dim}",
        {name: text for name, text in facts.items() if text},
        [{dim: label} | _row(fit, part) for (label, fit), part in rows],
    )


def _row(fit: dict[str, Any], part: xr.Dataset) -> dict[str, str]:
    share, measures = values.explained_share(part, fit), single.measures_in_words(fit)
    return {
        "samples": f"{fit['n_samples']:,}",
        "components": str(fit["n_components"]),
        "explained": f"{share:.2%}" if share else "",
    } | {name: measures.get(name, "") for name in _MEASURES if "scree" in part}
