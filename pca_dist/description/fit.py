"""One fit in words. Each method writes its own variables, so any of them may be absent."""

import json
import math
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.description.text import Description, counted
from pca_dist.store.stacking import FOR_EACH
from pca_dist.variables import MODE
from pca_dist.variables.pca import MEASURE, RULE

_MOST_ROWS = 20
# These attributes are never JSON, whatever they begin with.
_USERS_TEXT = ("source", "model", FOR_EACH)
_MEASURES = {
    "participation_ratio": ("participation ratio", "{:.3g}"),
    "dimension_90": ("modes for 90%", "{:,.0f}"),
    "top_3_share": ("top-3 share", "{:.1%}"),
    "decay_exponent": ("decay of known modes", "{:.2f}"),
    "compression_ratio": ("compression ratio", "{:,.1f}"),
}


def details(model: xr.Dataset) -> dict[str, Any]:
    nested = {
        k: json.loads(v)
        for k, v in model.attrs.items()
        if k not in _USERS_TEXT and str(v)[:1] in ("{", "[")
    }
    detail: dict[str, Any] = model.attrs | nested | {"n_components": model.sizes.get(MODE, 0)}
    if "layout" in detail:
        detail["n_features"] = sum(math.prod(v["shape"]) for v in detail["layout"]["variables"])
    for name, variable in model.data_vars.items():
        if variable.dims == (MODE,):
            detail[str(name)] = _listed(variable)
    if "suggested_components" in model:
        columns = (model[n] for n in (RULE, "suggested_components", "suggestion_is_minimum"))
        detail["rules"] = {
            rule: {"n_components": count, "is_minimum": is_minimum}
            for rule, count, is_minimum in zip(*map(_listed, columns), strict=True)
        }
    if "dimension_measures" in model:
        bounds = _listed(model["dimension_measures"])
        detail["dimension_measures"] = dict(zip(_listed(model[MEASURE]), bounds, strict=True))
    return detail


def _listed(variable: xr.DataArray) -> Any:
    """The values as nested lists, with None for NaN."""
    return np.where(variable.isnull(), None, variable.to_numpy().astype(object)).tolist()  # type: ignore[call-overload]


def rules_in_words(detail: dict[str, Any]) -> dict[str, str]:
    def words(n_components: int, is_minimum: bool) -> str:
        if is_minimum:
            return f"at least {n_components}" if n_components else "undecided"
        return str(n_components or "no signal")

    return {rule: words(**verdict) for rule, verdict in detail.get("rules", {}).items()}


def measures_in_words(detail: dict[str, Any]) -> dict[str, str]:
    return {
        _MEASURES[name][0]: " to ".join(dict.fromkeys(map(_MEASURES[name][1].format, bounds)))
        for name, bounds in detail.get("dimension_measures", {}).items()
        if None not in bounds
    }


def of_model(model: xr.Dataset, location: str) -> Description:
    detail = details(model)
    count, passes = detail["n_components"], counted(detail["passes"], "pass", "es")
    means = [model[name] for name in model.data_vars if str(name).partition("_")[0] == "mean"]
    kept = [model[name] for name in model.data_vars if str(name).startswith("kept_feature")]
    masked = sum(int(m.isnull().sum()) for m in means) - sum(int((k == 0).sum()) for k in kept)
    steps = f", {detail['iterations']} iterations" if detail.get("iterations", 0) > 1 else ""
    errors, empty, absent = map(detail.get, ("error_estimate", "empty_samples", "absent_chunks"))
    skipped = detail.get("skipped_samples", [])
    cut = f" (the table shows the first {_MOST_ROWS} modes)" if count > _MOST_ROWS else ""
    facts = {
        "source": detail["source"],
        "method": detail["method"] != "pca" and detail["method"],
        **detail.get("preparation", {}),
        "solver": f"{' > '.join(detail['attempts'])}, {passes}{steps}",
        "rotation": detail["parameters"].get("rotation"),
        "explained": "explained_variance_ratio" in detail
        and f"{explained_share(model, detail):.2%} of the variance{cut}",
        "accuracy": errors and f"every variance within {max(errors):.1e} (estimated)",
        "sampling": _sampling(detail),
        "rules for k": _joined(rules_in_words(detail)),
        "dimension": _joined(measures_in_words(detail)),
        "not analysed": _other_columns(detail),
        "masked": masked and f"{masked:,} features that are always NaN",
        "left out": empty and f"{empty:,} samples with no values",
        "unwritten": ", ".join(f"samples {first} to {last}" for first, last in skipped[:8]),
        "absent": absent and f"{absent:,} chunks, read as the fill value",
        "result": location,
    }
    shape = f"{detail['n_samples']:,} samples by {detail['n_features']:,} features"
    title = f"{counted(count, 'component')} of {shape}"
    return Description(title, {name: text for name, text in facts.items() if text}, _table(detail))


def _other_columns(detail: dict[str, Any]) -> str:
    """A table's columns that were left out of the features."""
    names = detail["layout"]["variables"][0]["attrs"].get("other_columns")
    return f"{names} (columns left out of the features)" if names else ""


def _joined(words: dict[str, str]) -> str:
    return "; ".join(f"{name} = {text}" for name, text in words.items())


def explained_share(model: xr.Dataset, detail: dict[str, Any]) -> float:
    """The share of the total variance that the kept modes explain together."""
    if "scree" in model and detail["total_variance"]:
        # The variances of oblique modes overlap, so they do not add up to what they explain.
        return float(model["scree"][: detail["n_components"]].sum() / detail["total_variance"])
    return float(model["explained_variance_ratio"].sum())


def _sampling(detail: dict[str, Any]) -> str:
    if not (sizes := detail.get("effective_sample_size")):
        return ""
    size = " to ".join(dict.fromkeys(f"{size:,.0f}" for size in (min(sizes), max(sizes))))
    if min(sizes) == max(sizes) == detail["independent_samples"]:
        return f"North's errors take the {size} samples as independent"
    return f"North's errors rest on {size} effective samples"


def _table(detail: dict[str, Any]) -> list[dict[str, str]]:
    rotation, ratios = detail["parameters"].get("rotation"), detail.get("explained_variance_ratio")
    # Sampling errors belong to the principal modes, and say nothing of rotated ones.
    unrotated = {} if rotation else detail
    marks = ["no" if close else "yes" for close in unrotated.get("degenerate", [])]
    columns: dict[str, tuple[str, Any]] = {
        "variance": ("{:.7g}", detail.get("explained_variance")),
        "error": ("{:.7g}", [float(f"{e:.2g}") for e in unrotated.get("sampling_error", [])]),
        "share": ("{:.2%}", ratios),
        "cumulative": ("{:.2%}", ratios and rotation != "promax" and np.cumsum(ratios).tolist()),
        "distinct": ("{}", marks),
    }
    cells = {name: map(form.format, values) for name, (form, values) in columns.items() if values}
    rows = zip(range(1, min(detail["n_components"], _MOST_ROWS) + 1), *cells.values(), strict=False)
    return [dict(zip(["mode", *cells], map(str, row), strict=True)) for row in rows if cells]
