"""What a check found, for people and for automations."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.description.text import Description

_MOST_NAMES = 5


@dataclass(frozen=True)
class Outcome(Description):
    """The summary of a job that checks samples."""

    findings: dict[str, Any] = field(default_factory=dict, kw_only=True)


def findings(check: xr.Dataset) -> dict[str, Any]:
    """The gist of `Monitor.check`, as JSON can hold it."""
    p_values = [check[f"{test}_p_value"].to_numpy() for test in ("drift", "q_drift", "mean_drift")]
    return {
        "checked": int(check["q"].count()),
        "anomalies": int(check["anomaly"].sum()),
        "drift": bool(check["drift"]),
        "p_value": float(np.nan_to_num(np.hstack(p_values), nan=1).min()),
        "contributors": json.loads(check.attrs.get("contributors", "{}")),
    }


def describe_check(check: xr.Dataset) -> dict[str, str]:
    gist, alpha = findings(check), check.attrs["alpha"]
    shift = float(check["mean_drift_effect_size"])
    named = ", ".join(f"{name} ({share:.0%})" for name, share in gist["contributors"].items())
    facts = {
        "anomalies": f"{gist['anomalies']:,} of {gist['checked']:,} samples "
        f"({alpha * gist['checked']:.3g} expected by chance)",
        "drift": f"{'yes' if gist['drift'] else 'no'} (p = {gist['p_value']:.2g}; the mean has "
        f"moved by {shift:.2f} standard deviations)",
    }
    if named:
        facts["contributors"] = named
    if names := json.loads(check.attrs.get("trending", "[]")):
        more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
        facts["not watched"] = f"{', '.join(names[:_MOST_NAMES])}{more} (trending in the reference)"
    return facts


def of_check(check: xr.Dataset) -> Description:
    """Describe the output of a monitor job."""
    facts = {name: str(check.attrs[name]) for name in ("source", "model")}
    return Description(f"Check of {check['q'].size:,} samples", facts | describe_check(check))
