"""What a report says of a check: the verdict, the alarms, and the control charts."""

import json

import numpy as np
import xarray as xr

from pca_dist.description.checks import alarm_table, findings, noun_of
from pca_dist.linalg.arrays import slabs
from pca_dist.plots import charts
from pca_dist.report.sections import Section, Verdict, picture
from pca_dist.variables import MODE

_MOST_ROWS = 20
_MOST_ALARMS = 200
_SLAB_VALUES = 2**22
_ALARMS = {
    "stuck": "A stuck sensor has held one value far longer than is usual for it.",
    "dead": "A dead sensor has given no values.",
    "out of limits": "A spell out of limits is too long or too far out for chance. Its sensors are "
    "those that add most to it.",
    "drift": "Drift means that the samples as a whole differ from the reference.",
}
_DISTANCES = {
    "t2": "A large T² is an extreme of a known pattern.",
    "q": "A large Q is a pattern that the model lacks.",
}


def check_sections(check: xr.Dataset) -> tuple[Verdict, list[Section | None]]:
    gist, rows = findings(check), alarm_table(check)
    period = " from {} to {}".format(*gist["period"]) if gist["period"] else ""
    gappy = check.attrs.get("samples_with_gaps")
    note = f"Checked {noun_of(check).counted(gist['checked'])}{period}."
    note += f" {gappy:,} had gaps, and were judged on the values that they have." if gappy else ""
    meanings = " ".join(
        text for kind, text in _ALARMS.items() if any(row["alarm"].startswith(kind) for row in rows)
    )
    meanings += f" The first {_MOST_ALARMS} of {len(rows):,} are shown." * (
        len(rows) > _MOST_ALARMS
    )
    alarms = Section("Alarms", meanings or "None.", [], events=rows[:_MOST_ALARMS])
    sections = [alarms, distances(xr.Dataset(), check), drift(check)]
    return Verdict(gist["verdict"], gist["alarm"], note), sections


def distances(model: xr.Dataset, samples: xr.Dataset) -> Section | None:
    # With every mode kept, the fitted samples' Q is only rounding.
    whole = "q_limit" not in samples and model.sizes.get(MODE, 0) >= model.attrs.get("rank", np.inf)
    if not (names := [name for name in ("t2", "q")[: 2 - whole] if name in samples]):
        return None
    note = " ".join(_DISTANCES[name] for name in names)
    if (flags := samples.get("anomaly")) is not None:
        flags = flags if flags.ndim else flags.expand_dims("sample")
        steps = slabs(len(flags), max(1, _SLAB_VALUES * len(flags) // flags.size))
        count = sum(int(flags[part].to_numpy().sum()) for part in steps)
        note += f" {count:,} of {flags.size:,} checked samples exceed a limit (dashed)."
        note += (
            f" About {100 * samples.attrs['alpha']:.2g}% of normal samples do."
            if "alpha" in samples.attrs
            else ""
        )
    shares = json.loads(samples.attrs.get("contributors", "{}"))
    tables = {"Main contributors": {name: f"{share:.0%}" for name, share in shares.items()}}
    chart = picture("T² and Q", charts.draw_distances, samples, names)
    return Section("Unusual samples", note, [chart], tables)


def drift(check: xr.Dataset) -> Section | None:
    if "drift" not in check:
        return None
    parts = ("statistic", "p_value", "effect_size")
    columns = [check[f"drift_{part}"].to_numpy() for part in parts]
    tests = {
        f"mode {mode + 1}": [column[mode] for column in columns]
        for mode in sorted(np.argsort(columns[1], kind="stable")[:_MOST_ROWS])
    }
    for name, prefix in (("Q", "q"), ("mean", "mean")):
        if f"{prefix}_drift_p_value" in check:
            tests[name] = [float(check[f"{prefix}_drift_{part}"]) for part in parts]
    rows = [
        {"test": name, "statistic": f"{a:.3g}", "p-value": f"{b:.2g}", "effect size": f"{c:.2f}"}
        for name, (a, b, c) in tests.items()
    ]
    note = f"The checked samples show {'' if check['drift'] else 'no '}drift from the reference."
    chart = picture("Drift by mode", charts.draw_drift, check)
    return Section("Drift", note, [chart], {"Tests": rows})
