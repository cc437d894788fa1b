"""The versions of a model folder, in words."""

from pca_dist.description.text import Description
from pca_dist.store.folders import Version

_MOST_VERSIONS = 20


def of_history(versions: list[Version], location: str) -> Description:
    table = [
        {
            "version": str(version.number) + "*" * version.facts["from_start"],
            "published (UTC)": version.facts["published"][:16].replace("T", " "),
            "samples": f"{version.facts['samples']:,}",
            "added": f"{version.facts['added']:,}",
            "revised": _optional(version, "revised_steps", "{:,}"),
            "angle": _optional(version, "largest_angle", "{:.2f}°"),
            "anomalies": _optional(version, "anomalies", "{:,}"),
            "drift": {None: "", True: "yes", False: "no"}[version.facts.get("drift")],
            "gross errors": _optional(version, "gross_errors", "{:,}"),
        }
        for version in versions[-_MOST_VERSIONS:]
    ]
    title = f"History: the last {len(table)} of {len(versions)} versions"
    facts = {"*": "fitted from the start", "folder": location}
    latest = versions[-1].facts
    named = ("window", "refitted", "missing", "dropped")
    facts |= {name: latest[name] for name in named if name in latest}
    for version in versions[-_MOST_VERSIONS:]:
        if "revised" in version.facts:
            facts[f"revised in {version.number}"] = version.facts["revised"]
    return Description(title, facts, table)


def _optional(version: Version, name: str, form: str) -> str:
    return form.format(version.facts[name]) if name in version.facts else ""
