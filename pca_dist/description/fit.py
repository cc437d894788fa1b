"""One fit in words: what was analysed, what was found, and last how it was computed."""

from typing import Any

import numpy as np
import xarray as xr

from pca_dist.description.text import Description, Detail, Table, counted
from pca_dist.description.values import details, explained_share, nouns_in
from pca_dist.sources.nouns import Nouns
from pca_dist.variables import MODE

_MOST_ROWS = 20
_MOST_NAMED = 3  # components whose leading features are named, and features for each
_MEASURES = {
    "participation_ratio": ("participation ratio", "{:.3g}"),
    "dimension_90": ("modes for 90%", "{:,.0f}"),
    "top_3_share": ("top-3 share", "{:.1%}"),
    "decay_exponent": ("decay of known modes", "{:.2f}"),
    "compression_ratio": ("compression ratio", "{:,.1f}"),
}
# In the order in which they apply. Steps that learn from the data write facts of their own.
_PREPARATION = {
    "months": "months {}",
    "time_mean": "averaged by {}",
    "normalize": "normalised ({})",
    "remove_field_mean": "field mean removed",
    "anomalies": "cycle by {} removed",
    "detrend": "trend removed",
    "regress_out": "{} regressed out",
    "center": "centred",
    "standardize": "standardised",
    "weights": "weighted by {}",
}


def of_model(model: xr.Dataset, location: str) -> Description:
    detail, nouns = details(model), nouns_in(model)
    count, parameters = detail["n_components"], detail["parameters"]
    share = "explained_variance_ratio" in detail and f"{explained_share(model, detail):.2%}"
    facts = {
        "source": detail["source"],
        "variables": _variables(detail),
        "method": detail["method"] != "pca" and detail["method"],
        "prepared": _preparation(parameters),
        **detail.get("preparation", {}),
        **_left_out(model, detail, nouns),
        "rotation": parameters.get("rotation"),
        "explained": share and Detail(f"{share} of the variance"),
        **_leading_features(model),
        "not distinct": _not_distinct(detail),
        "check units": _dominant_column(model, nouns),
        "table": count > _MOST_ROWS and f"shows the first {_MOST_ROWS} components",
        **{name: Detail(text) for name, text in _computation(detail).items()},
        "result": location,
    }
    title = (
        f"{counted(count, 'component')} of {nouns.shape(detail['n_samples'], detail['n_features'])}"
    )
    if share:
        title += f" explain{'s' * (count == 1)} {share} of the variance"
    return Description(title, {name: text for name, text in facts.items() if text}, _table(detail))


def _table(detail: dict[str, Any]) -> Table:
    ratios = detail.get("explained_variance_ratio")
    adds_up = ratios and detail["parameters"].get("rotation") != "promax"
    columns: dict[str, tuple[str, Any]] = {
        "variance": ("{:.7g}", detail.get("explained_variance")),
        "share": ("{:.2%}", ratios),
        "cumulative": ("{:.2%}", adds_up and np.cumsum(ratios or []).tolist()),
    }
    cells = {name: map(form.format, values) for name, (form, values) in columns.items() if values}
    rows = zip(range(1, min(detail["n_components"], _MOST_ROWS) + 1), *cells.values(), strict=False)
    return [dict(zip(["component", *cells], map(str, row), strict=True)) for row in rows if cells]


def _variables(detail: dict[str, Any]) -> str:
    def words(name: str, attrs: dict[str, str]) -> str:
        about = ", ".join(attrs[key] for key in ("long_name", "units") if attrs.get(key))
        return f"{name} ({about})" if about else name

    variables = detail["layout"]["variables"]
    return ", ".join(words(v["name"], v["attrs"]) for v in variables if v["name"])


def _preparation(parameters: dict[str, Any]) -> str:
    return ", ".join(
        form.format(", ".join(map(str, value)) if isinstance(value, list) else value)
        for name, form in _PREPARATION.items()
        if (value := parameters.get(name))
    )


def _left_out(model: xr.Dataset, detail: dict[str, Any], nouns: Nouns) -> dict[str, Any]:
    means = [model[name] for name in model.data_vars if str(name).partition("_")[0] == "mean"]
    kept = [model[name] for name in model.data_vars if str(name).startswith("kept_feature")]
    masked = sum(int(m.isnull().sum()) for m in means) - sum(int((k == 0).sum()) for k in kept)
    empty, absent = detail.get("empty_samples"), detail.get("absent_chunks")
    skipped = detail.get("skipped_samples", [])
    others = detail["layout"]["variables"][0]["attrs"].get("other_columns")
    are_labels = others == repr(detail["layout"]["sample_dims"][0])
    reason = "too many gaps" if "max_missing" in detail["parameters"] else "no values"
    return {
        "labelled by": are_labels and others,
        "not analysed": not are_labels and others,
        "masked": masked and f"{nouns.feature.counted(masked)} with {reason}",
        "left out": empty and f"{nouns.sample.counted(empty)} with no values",
        "unwritten": ", ".join(f"samples {first} to {last}" for first, last in skipped[:8]),
        "absent": absent and f"{counted(absent, 'chunk')}, read as the fill value",
    }


def _by_name(model: xr.Dataset, variable: str, *others: str) -> Any:
    """A variable as a pandas object, if it lies along features with names, as genes do."""
    if variable not in model or model[variable].dtype.kind != "f":
        return None
    dims = [dim for dim in model[variable].dims if dim not in others]
    is_named = len(dims) == 1 and dims[0] in model.indexes
    if not is_named or model.indexes[dims[0]].inferred_type != "string":
        return None
    return model[variable].to_pandas()


def _leading_features(model: xr.Dataset) -> dict[str, str]:
    """The features with the largest weights in each of the first components."""
    if (components := _by_name(model, "components", MODE)) is None:
        return {}
    facts = {}
    for mode, weights in components[:_MOST_NAMED].iterrows():
        largest = np.argsort(-weights.abs().fillna(0).to_numpy())[:_MOST_NAMED]
        named = (
            f"{name} ({weight:+.2f})" for name, weight in weights.iloc[largest].dropna().items()
        )
        facts[f"component {mode}"] = f"led by {', '.join(named)}"
    return facts


def _dominant_column(model: xr.Dataset, nouns: Nouns) -> str:
    """A remark on a column that outweighs the others, as one in smaller units does."""
    variances = _by_name(model, "feature_variance")
    if variances is None or variances.count() < 3 or variances.max() <= 0.8 * variances.sum():
        return ""
    return (
        f"{variances.idxmax()} alone holds {variances.max() / variances.sum():.0%} of the "
        f"variance. If the {nouns.feature.many} have different units, standardize them"
    )


def _not_distinct(detail: dict[str, Any]) -> str:
    # Sampling errors belong to the principal modes, and say nothing of rotated ones.
    close = np.flatnonzero(detail.get("degenerate", [])[:_MOST_ROWS]) + 1
    if detail["parameters"].get("rotation") or not len(close):
        return ""
    runs = np.split(close, np.flatnonzero(np.diff(close) > 1) + 1)
    numbers = ", ".join(_span(run, "{}") for run in runs)
    subject = f"component {numbers} is" if len(close) == 1 else f"components {numbers} are"
    return f"{subject} about as strong as a neighbour, so other data may mix them"


def _computation(detail: dict[str, Any]) -> dict[str, str]:
    steps = f", {detail['iterations']} iterations" if detail.get("iterations", 0) > 1 else ""
    passes, errors = counted(detail["passes"], "pass", "es"), detail.get("error_estimate")
    rules, measures = rules_in_words(detail).items(), measures_in_words(detail).items()
    return {
        "solver": f"{' > '.join(detail['attempts'])}, {passes}{steps}",
        "accuracy": accuracy(max(errors)) if errors else "",
        "sampling": _sampling(detail),
        "rules for k": "; ".join(f"{count} {rule}" for rule, count in rules),
        "dimension": "; ".join(f"{name}: {text}" for name, text in measures),
    }


def accuracy(error: float) -> str:
    return f"every variance within {error:.1e} of the exact one (relative, estimated)"


def _sampling(detail: dict[str, Any]) -> str:
    if not (sizes := detail.get("effective_sample_size")) or detail["parameters"].get("rotation"):
        return ""
    return (
        f"other data like this would move each variance by about "
        f"{_span(np.sqrt(2 / np.array(sizes)), '{:.1%}')} "
        f"(North's rule, with {_span(sizes, '{:,.0f}')} independent samples)"
    )


def _span(values: Any, form: str) -> str:
    return " to ".join(dict.fromkeys(map(form.format, (min(values), max(values)))))


def rule_in_words(rule: str) -> str:
    """What a rule for k aims at, in words that can follow its number of components."""
    if rule.startswith("error:"):
        return f"to rebuild the data within {rule.removeprefix('error:')}"
    return f"for {rule} of the variance" if rule.endswith("%") else f"by {rule}"


def rules_in_words(detail: dict[str, Any]) -> dict[str, str]:
    """How many components each rule would keep. Those that cannot tell yet are left out."""
    verdicts = {}
    for rule, verdict in detail.get("rules", {}).items():
        count = verdict["n_components"]
        if not verdict["is_minimum"]:
            verdicts[rule_in_words(rule)] = str(count or "no signal")
        elif count > detail["n_components"]:
            verdicts[rule_in_words(rule)] = f"at least {count}"
    return verdicts


def measures_in_words(detail: dict[str, Any]) -> dict[str, str]:
    return {
        _MEASURES[name][0]: _span(bounds, _MEASURES[name][1])
        for name, bounds in detail.get("dimension_measures", {}).items()
        if None not in bounds
    }
