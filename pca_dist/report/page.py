"""What the report says. A section appears if the result has what it needs."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pca_dist import plots
from pca_dist.description import Description, details, of_model
from pca_dist.description.fit import measures_in_words, rules_in_words
from pca_dist.description.inference import of_inference
from pca_dist.description.text import Table
from pca_dist.model.signs import ORIENTED
from pca_dist.plots import components, scores, scree, style
from pca_dist.plots.fields import feature_arrays, fields_of, models_among, usual_names
from pca_dist.plots.for_each import PlotsForEach
from pca_dist.plots.geography import angles_of
from pca_dist.plots.html import render
from pca_dist.report.checks import check_sections, distances
from pca_dist.report.sections import Section, Verdict, picture
from pca_dist.sources.coordinates import is_time, time_dim
from pca_dist.sources.locations import split
from pca_dist.store.stacking import FOR_EACH, is_stacked, unstacked
from pca_dist.variables import MODE

GENERATOR = "pca-dist report"
_MOST_ROWS = 20
_SHOWN = {
    "components": "The leading patterns, in the units of the prepared data.",
    "pattern": "The change of each feature for one standard deviation of the mode's scores.",
    "amplitude": "How strongly each feature varies with the mode, and at what phase.",
}
# Drawn with the scores, if a result has them.
_SECOND_SERIES = ("second_scores", "score_amplitude")
_MOST_COLORS = 12
_IN_TABLES = ("rules for k", "dimension")
# These say nothing about the model, or have a line of their own.
_UNREMARKABLE = ("memory_limit", "device", "unwritten", "random_state", "rotation", "tol", "solver")


def page(
    location: str,
    groups: Mapping[str, xr.Dataset],
    samples: xr.Dataset,
    check: xr.Dataset | None,
    history: tuple[Verdict, list[Section]] | None = None,
) -> str:
    """The page of a result. That of a folder's latest version begins with the `history`."""
    if (summary := of_inference(model := groups[""])) is not None:
        return _render(
            Path(split(location)[1]).stem,
            summary.title,
            summary.facts,
            [_inference(model, summary)],
            "",
        )
    detail = details(model)
    if "method" in detail:
        summary = of_model(model, location)
        title, table = summary.title, summary.table
        facts = {n: text for n, text in summary.facts.items() if n not in _IN_TABLES}
        facts["parameters"] = _parameters(detail["parameters"])
    else:
        count = next((samples[name].size for name in ("t2", "q") if name in samples), None)
        title, table = "New samples" if count is None else f"{count:,} new samples", []
        facts = {name: detail[name] for name in ("source", "model") if detail.get(name)}
        facts["result"] = location
    if is_stacked(model):
        sections = _for_each(model, table)
    else:
        sections = [
            _variances(model, detail, table),
            _components(models_among(groups)),
            # Each value has its own basis, so one picture of all their scores would mean nothing.
            None if FOR_EACH in detail else _scores(model, samples),
            distances(model, samples) if check is None else None,
        ]
    name, verdict = split(location)[1].removesuffix(".zarr"), None
    if check is not None:
        verdict, of_check = check_sections(check)
        if history is not None:
            of_check[0] = of_check[0] and replace(of_check[0], title="Alarms of the latest version")
        sections = of_check + sections
    if history is not None:
        name, verdict, sections = split(split(location)[0])[1], history[0], [*history[1], *sections]
    versions = ", ".join(f"{name} {number}" for name, number in detail.get("versions", {}).items())
    return _render(name, title, facts, sections, versions, verdict)


def held_page(summary: Description, check: xr.Dataset | None) -> str:
    verdict, sections = (None, []) if check is None else check_sections(check)
    decision = Section("What to do", "", [], {"": summary.facts})
    held = Verdict(summary.title, True, verdict.note if verdict else "")
    return _render("Held back", "Update", {}, [decision, *sections], "", held)


def _render(
    name: str,
    title: str,
    facts: dict[str, str],
    sections: list[Section | None],
    versions: str,
    verdict: Verdict | None = None,
) -> str:
    text = {"generator": GENERATOR, "name": name, "title": title, "versions": versions}
    shown = list(filter(None, sections))
    return render("report.html", verdict=verdict, facts=facts, sections=shown, **text)


def _parameters(parameters: dict[str, Any]) -> str:
    shown = {name: value for name, value in parameters.items() if name not in _UNREMARKABLE}
    return ", ".join(f"{n}={value!r:.200}" for n, value in shown.items() if value or n == "center")


def _variances(model: xr.Dataset, detail: dict[str, Any], table: Table) -> Section | None:
    if "explained_variance" not in model:
        return None
    coupled = "correlations" in model
    note = "How closely each mode ties the two fields." if coupled else "The variance of each mode."
    if "rules" in detail:
        note = (
            "Bars are North's sampling errors. A hollow mode lies within one error of a neighbour, "
            "so the two may be mixed in any way. Each dashed line follows the last mode that a "
            "rule keeps."
        )
        if "rotation_matrix" in model:
            note += " The plot shows the modes before rotation."
    tables = {
        "Modes": table,
        "Components to keep": rules_in_words(detail),
        "Dimension": measures_in_words(detail),
    }
    drawn = picture("Scree plot", scree.draw_scree, model, None, None)
    return Section("How many components", note, [drawn], tables)


def _for_each(model: xr.Dataset, table: Table) -> list[Section | None]:
    """The fits side by side, and the components of the first, the middle and the last."""
    dim, fits = model.attrs[FOR_EACH], unstacked(model)
    each = PlotsForEach(model, dim)
    pictures, note = [picture("Scree plot", lambda on: each.scree(ax=on))], ""
    if "dimension_measures" in model:
        pictures.insert(0, picture("Intrinsic dimension", lambda on: each.dimension(ax=on)))
        note = "The participation ratio counts the equal variances that would be as concentrated."
    sections: list[Section | None] = [Section(f"By {dim}", note, pictures, {"Fits": table})]
    for at in sorted({0, len(fits) // 2, len(fits) - 1}):
        sections.append(_components([fits[at]], f"Components of {dim} {model.indexes[dim][at]}"))
    return sections


def _components(models: list[xr.Dataset], title: str = "Components") -> Section | None:
    """A map is shown in the data's units. Other features may each have units of their own."""
    if not (arrays := feature_arrays(model := models[0], "components")):
        return None
    names = usual_names(model, in_units=angles_of(arrays[0]) is not None)
    note = _SHOWN.get(names[0].removeprefix("lagged_"), "")
    note += "" if model.attrs.get(ORIENTED) else " A mode's sign is arbitrary."
    if any(array.ndim > 2 and array.isnull().any() for array in arrays):
        note += " Masked features are grey."
    given = (model, fields_of(models, names), None, None, None)
    drawn = picture("Components", components.draw_fields, *given)
    return Section(title, note, [drawn], {"Correlation with each feature": _loadings(model)})


def _inference(result: xr.Dataset, summary: Description) -> Section:
    """The outcome of `regress` or `bootstrap`, with a picture of the former's first variable."""
    name = next((str(name) for name in result.data_vars if str(name).startswith("pattern")), None)
    if name is None or not {*result[name].dims} - {MODE}:
        return Section("By mode", "", [], {"Modes": summary.table})
    dots = result[name.replace("pattern", "significant", 1)] if angles_of(result[name]) else None
    drawn = picture("Regression", lambda on: plots.field(result[name], stipple=dots, figure=on))
    note = "The change for one standard deviation of each series. Dots on a map are significant."
    return Section("Regression", note, [drawn], {"Modes": summary.table})


def _loadings(model: xr.Dataset) -> Table:
    """A table of the loadings, if the features are few and named."""
    arrays = feature_arrays(model, "loadings")
    shares = feature_arrays(model, "feature_variance_ratio")
    if not _are_named(arrays) or not shares or arrays[0].shape[1] > _MOST_ROWS:
        return []
    names, leading = arrays[0][arrays[0].dims[1]].to_numpy(), arrays[0].to_numpy()[:6]
    return [
        {"feature": str(name)}
        | {f"mode {mode}": f"{value:.2f}" for mode, value in enumerate(correlations, 1)}
        | {"explained": f"{share:.0%}"}
        for name, correlations, share in zip(names, leading.T, shares[0].to_numpy(), strict=True)
        if not np.isnan(share)
    ]


def _are_named(arrays: list[xr.DataArray]) -> bool:
    flat = len(arrays) == 1 and arrays[0].ndim == 2
    return flat and style.names_along(arrays[0], arrays[0].dims[1]) is not None


def _scores(model: xr.Dataset, samples: xr.Dataset) -> Section | None:
    if "scores" not in samples or samples["scores"].dims[-1] != MODE:
        return None
    values, pictures = samples["scores"], []
    count, note = values.size // values.sizes[MODE], "Each sample in the basis of the components."
    color = samples.get("cluster_label", _grouping(values))
    second = next((samples[name] for name in _SECOND_SERIES if name in samples), None)
    if time_dim(values) or values.sizes[MODE] == 1:
        pictures.append(picture("Scores in order", scores.draw_series, model, values, second))
        if "score_phase" in samples:
            pictures.append(
                picture("Phase", scores.draw_series, model, samples["score_phase"], None)
            )
            note += " The second picture is their phase, in radians."
    if values.sizes[MODE] > 1 and _are_named(feature_arrays(model, "components")):
        note += " Arrows show the features that weigh most in the first two."
        pictures.append(picture("Biplot", scores.draw_biplot, model, values, (1, 2), color))
    elif values.sizes[MODE] > 1 and not pictures:
        pictures.append(picture("Scores", scores.draw_scatter, model, values, None, color))
    if count > (scores.MOST_STEPS if time_dim(values) else scores.MOST_SAMPLES):
        note += f" A random part of the {count:,} samples is drawn."
    return Section("Scores", note, pictures)


def _grouping(values: xr.DataArray) -> xr.DataArray | None:
    """The first column of text that puts the samples in a few groups."""
    for column in values.coords.values():
        if column.dims == values.dims[:-1] and column.dtype.kind in "OUTb" and not is_time(column):
            groups = len(set(column.isel(scores.thinned(values)).to_numpy().ravel()))
            if 1 < groups <= min(_MOST_COLORS, column.size // 3):
                return xr.DataArray(column)
    return None
