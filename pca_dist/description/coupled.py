"""What the coupled, lagged and complex methods add to the description of a fit."""

from dataclasses import replace
from typing import Any

from pca_dist.description.text import Description, Detail, counted

_COLUMNS = {
    "covariance": ("singular_values", "{:.7g}"),
    "squared share": ("squared_covariance_fraction", "{:.2%}"),
    "correlation": ("correlations", "{:.4f}"),
    "own variance": ("explained_variance_ratio", "{:.2%}"),
    "p-value": ("permutation_p_value", "{:.3g}"),
}


def with_own_facts(summary: Description, detail: dict[str, Any]) -> Description:
    """The summary of a fit with these details, with what only its method has."""
    parameters, facts, table = detail["parameters"], dict(summary.facts), summary.table
    title = summary.title
    if "lags" in parameters:
        apart = counted(parameters["step"], "time step")
        facts["window"] = f"{counted(parameters['lags'], 'lag')}, {apart} apart"
    if "correlations" in detail:
        share = sum(detail["squared_covariance_fraction"])
        title = title.partition(" explain")[0]
        facts["explained"] = f"{share:.2%} of the squared covariance between the two fields"
        facts["accuracy"] = Detail(facts["accuracy"].replace("every variance", "every covariance"))
        facts["pairs"] = f"{detail['n_samples']:,} samples in common"
        if lag := parameters["lag"]:
            when = "later" if lag > 0 else "earlier"
            facts["pairs"] += f", with the second field {counted(abs(lag), 'time step')} {when}"
        if "reduction" in detail:
            facts["reduction"] = detail["reduction"]
        shown = {title: column for title, column in _COLUMNS.items() if column[0] in detail}
        table = [
            {"component": row["component"]}
            | {title: form.format(detail[name][mode]) for title, (name, form) in shown.items()}
            for mode, row in enumerate(table)
        ]
    if "result" in facts:
        facts["result"] = facts.pop("result")  # stays last
    return replace(summary, title=title, facts=facts, table=table)
