"""What a check found, for people and for automations."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.description.text import Description


@dataclass(frozen=True)
class Outcome(Description):
    """The summary of a job that checks samples."""

    findings: dict[str, Any] = field(default_factory=dict, kw_only=True)


def findings(found: xr.Dataset) -> dict[str, Any]:
    """The gist of `Monitor.check`, as JSON can hold it."""
    p_values = [found[f"{test}_p_value"].to_numpy() for test in ("drift", "q_drift", "mean_drift")]
    return {
        "checked": int(found["q"].count()),
        "anomalies": int(found["anomaly"].sum()),
        "drift": bool(found["drift"]),
        "p_value": float(np.nan_to_num(np.hstack(p_values), nan=1).min()),
        "contributors": json.loads(found.attrs.get("contributors", "{}")),
    }


def describe_check(found: xr.Dataset) -> dict[str, str]:
    gist, alpha = findings(found), found.attrs["alpha"]
    shift = float(found["mean_drift_effect_size"])
    named = ", ".join(f"{name} ({share:.0%})" for name, share in gist["contributors"].items())
    facts = {
        "anomalies": f"{gist['anomalies']:,} of {gist['checked']:,} samples "
        f"({alpha * gist['checked']:.3g} expected by chance)",
        "drift": f"{'yes' if gist['drift'] else 'no'} (p = {gist['p_value']:.2g}; the mean has "
        f"moved by {shift:.2f} standard deviations)",
    }
    return facts | ({"contributors": named} if named else {})


def of_check(found: xr.Dataset) -> Description:
    """Of the output of a monitor job."""
    facts = {name: str(found.attrs[name]) for name in ("source", "model")}
    return Description(f"Check of {found['q'].size:,} samples", facts | describe_check(found))
