"""What a check found, for people and for automations."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from pca_dist.description.text import Description, Table, counted
from pca_dist.sources.nouns import GENERIC, Noun

JOURNAL_SUFFIX = ".checks"  # of the folder beside an output that keeps every check
_MOST_NAMES = 5
_MOST_STUCK = 100  # in an event or a version's record
_MOST_ALARMS = 20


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
        "alarm": bool(check.get("alarm", check["drift"])),
        "stuck": json.loads(check.attrs.get("stuck", "[]"))[:_MOST_STUCK],
        "verdict": verdict(check),
        "suspects": _suspects(check)[:_MOST_NAMES],
        "period": json.loads(check.attrs.get("period", "[]")),
    }


def noun_of(check: xr.Dataset) -> Noun:
    """What the user calls the checked samples, such as rows or dates."""
    saved = check.attrs.get("sample_noun")
    return Noun(*json.loads(saved)) if saved else GENERIC.sample


def alarms_of(check: xr.Dataset) -> list[dict[str, Any]]:
    """The spells that raise an alarm, in the order of time. Drift is none of them."""
    return list(json.loads(check.attrs.get("alarms", "[]")))


def verdict(check: xr.Dataset) -> str:
    """One sentence on whether anything needs attention."""
    sensors: dict[str, list[str]] = {}
    for alarm in alarms_of(check):
        sensors.setdefault(alarm["kind"], []).extend(alarm["sensors"])
    causes = [f"{few(sensors[kind], 3)} {kind}" for kind in ("stuck", "dead") if kind in sensors]
    if spells := sum(alarm["kind"] == "out of limits" for alarm in alarms_of(check)):
        causes.append(f"{counted(spells, 'spell')} out of limits")
    causes += ["drift"] * bool(check["drift"])
    return f"Alarm: {'; '.join(causes)}" if causes else "No alarm"


def alarm_table(check: xr.Dataset) -> Table:
    rows = [
        {
            "alarm": alarm["kind"] + (f" at {alarm['value']:.6g}" if "value" in alarm else ""),
            "from": alarm["from"],
            "to": alarm["to"],
            "samples": f"{alarm['samples']:,}",
            "sensors": few(alarm["sensors"]),
        }
        for alarm in alarms_of(check)
    ]
    if check["drift"]:
        first, last = json.loads(check.attrs.get("period", '["", ""]'))
        sensors = few(_suspects(check))
        whole = {"from": first, "to": last, "samples": f"{check['q'].size:,}", "sensors": sensors}
        rows.append({"alarm": "drift"} | whole)
    return rows


def _suspects(check: xr.Dataset) -> list[str]:
    """The sensors behind the spells out of limits. Those of a few anomalies would be chance."""
    spells = (alarm for alarm in alarms_of(check) if alarm["kind"] == "out of limits")
    return list(dict.fromkeys(name for spell in spells for name in spell["sensors"]))


def few(names: list[str], most: int = _MOST_NAMES) -> str:
    """The first few of some names, each once, and how many more there are."""
    names = list(dict.fromkeys(names))
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def describe_check(check: xr.Dataset) -> dict[str, str]:
    gist, alpha, noun = findings(check), check.attrs["alpha"], noun_of(check)
    shift = float(check["mean_drift_effect_size"])
    named = ", ".join(f"{name} ({share:.0%})" for name, share in gist["contributors"].items())
    facts = {
        "verdict": gist["verdict"],
        "anomalies": f"{gist['anomalies']:,} of {noun.counted(gist['checked'])} "
        f"({alpha * gist['checked']:.3g} expected by chance)",
        "drift": f"{'yes' if gist['drift'] else 'no'} (p = {gist['p_value']:.2g}); the mean "
        f"has moved by {shift:.2f} standard deviations",
    }
    if named:
        facts["contributors"] = named
    if names := json.loads(check.attrs.get("trending", "[]")):
        facts["not watched"] = f"{few(names)} (trending in the reference)"
    if names := json.loads(check.attrs.get("stuck", "[]")):
        facts["stuck or dead"] = few(names)
    if gappy := check.attrs.get("samples_with_gaps"):
        facts["gaps"] = f"in {noun.counted(gappy)}, checked on the values that are there"
    return facts


def of_check(check: xr.Dataset) -> Description:
    """Describe the output of a monitor job."""
    facts = {name: str(check.attrs[name]) for name in ("source", "model")}
    title = f"Check of {noun_of(check).counted(check['q'].size)}"
    return Description(title, describe_check(check) | facts, alarm_table(check)[:_MOST_ALARMS])
