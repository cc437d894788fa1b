"""What a report says of a model folder's versions and held updates."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pca_dist.description.checks import few
from pca_dist.description.text import Table, counted
from pca_dist.errors import PCADistError
from pca_dist.plots.history import draw_history
from pca_dist.report.sections import Section, Verdict, picture
from pca_dist.sources.locations import split
from pca_dist.store.folders import Folder, Version
from pca_dist.store.held import holds
from pca_dist.store.results import open_lazily

_MOST_ROWS = 30
_MOST_OPENED = 50


def history_sections(folder: Folder, versions: list[Version]) -> tuple[Verdict, list[Section]]:
    """The state of a folder, and then its alarms, its held updates, and how its model has moved."""
    held, latest = holds(folder), versions[-1]
    alarmed = [version for version in versions if _is_alarm(version.facts)]
    alarms = [
        {"version": str(version.number), "published (UTC)": _time(version.facts["published"])}
        | _check_columns(version.facts)
        for version in alarmed
    ]
    waits = [
        {
            "held (UTC)": _time(hold["time"]),
            "for": hold["cause"],
            "where": hold["facts"].get("gross errors", _period(hold["findings"])),
            "sensors": _sensors(hold["findings"]),
            "then": _sequel(hold["after"], versions),
        }
        for hold in held
    ]
    records = [version.record | {"alarm": _is_alarm(version.facts)} for version in versions]
    for version, record in zip(versions[-_MOST_OPENED:], records[-_MOST_OPENED:], strict=True):
        if "variances" not in record:  # the oldest folders have them only in their results
            with suppress(PCADistError), open_lazily(folder.path(version.result)) as result:
                record["variances"] = result["explained_variance"].to_numpy().tolist()
    chart = picture("History", draw_history, records, [hold["after"] for hold in held])
    note = (
        "A steady process has level variances. The angle is how far the components have turned "
        "from the version before: a sudden rise shows a change."
    )
    sections = [
        _listing("Alarms", f"In {len(alarmed):,} of {counted(len(versions), 'version')}.", alarms),
        _listing(
            "Held batches", "Each left the version before in use." if held else "None.", waits
        ),
        Section("History", note, [chart]),
    ]
    name, published = split(folder.location)[1], _time(latest.facts["published"])
    state = f"version {latest.number} of {name}, published {published} UTC."
    if held and held[-1]["after"] == latest.number:
        return Verdict(
            f"Held back for {held[-1]['cause']}", True, f"Still in use is {state}"
        ), sections
    return Verdict(_verdict(latest.facts), _is_alarm(latest.facts), f"From {state}"), sections


def _listing(title: str, note: str, rows: Table) -> Section:
    order = f" The latest {_MOST_ROWS} are shown." * (len(rows) > _MOST_ROWS)
    return Section(title, note + order, [], events=rows[::-1][:_MOST_ROWS])


def _is_alarm(facts: Mapping[str, Any]) -> bool:
    return bool(facts.get("alarm") or facts.get("drift") or facts.get("gross_errors"))


def _verdict(facts: Mapping[str, Any]) -> str:
    if facts.get("alarm"):
        return str(facts["verdict"])
    if _is_alarm(facts):
        return "Alarm: drift" if facts.get("drift") else "Alarm: gross errors"
    return "No alarm" if "checked" in facts else "The latest samples were not checked"


def _check_columns(facts: Mapping[str, Any]) -> dict[str, str]:
    counts = f"{facts['anomalies']:,} of {facts['checked']:,}" if "checked" in facts else ""
    alarm = _verdict(facts).removeprefix("Alarm: ")
    return {
        "samples": _period(facts),
        "alarm": alarm,
        "anomalies": counts,
        "sensors": _sensors(facts),
    }


def _sensors(facts: Mapping[str, Any]) -> str:
    return few([*facts.get("stuck", ()), *facts.get("suspects", ())], 3)


def _period(facts: Mapping[str, Any]) -> str:
    return " to ".join(facts.get("period", ()))


def _sequel(after: int, versions: list[Version]) -> str:
    if (following := next((each for each in versions if each.number > after), None)) is None:
        return "still held"
    return f"version {following.number}"


def _time(moment: str) -> str:
    return moment[:16].replace("T", " ")
