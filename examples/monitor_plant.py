"""A nightly flow on a process stream, which raises an alarm and names the sensors.

    python examples/monitor_plant.py    # a simulated plant, in which one sensor goes wrong
    python examples/monitor_plant.py plant.csv --normal 500 --per-night 160

The CSV file has a header, a column for each sensor, and its rows in order of time. They are
replayed into a store night by night. For a live store, save NIGHTLY as nightly.yaml and run
`pca-dist serve nightly.yaml`: each alarm is then also the Prefect event `pca-dist.drift`.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.config import make_config, read_config
from pca_dist.flows import run_flow
from pca_dist.plots import control_chart

NIGHTLY = """
job: update            # check the new samples, then fold them into the model
source: stream.zarr
output: model
method: {n_components: parallel, standardize: true}
hold_on_drift: true    # so that the model never learns a fault
cluster: threads
schedule: {cron: "0 3 * * *"}
"""


def simulated_plant(rows=900, fault=760):
    """Twelve sensors follow three hidden loads. From row `fault` on, flow_2 reads too high."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, 12)) + rng.normal(0, 0.2, (rows, 12))
    names = [f"{kind}_{unit}" for kind in ("flow", "pressure", "level") for unit in (1, 2, 3, 4)]
    plant = pd.DataFrame(values, columns=names)
    plant.loc[fault:, "flow_2"] += 1.5
    return plant


def sensors_in(path):
    """Says what it leaves out: columns of text, and rows that lack a reading."""
    table = pd.read_csv(path).apply(pd.to_numeric, errors="coerce").astype(float)
    others = table.columns[table.isna().mean() > 0.5]
    whole = table.drop(columns=others).dropna()
    if whole.empty:
        raise SystemExit(f"{path} has no row of readings. Save it with commas and decimal points.")
    notes = [f"Left out the column {name!r}, which is no sensor" for name in others]
    gaps = len(table) - len(whole)
    return whole, notes + [f"Left out {gaps} row(s) that lack a reading"] * bool(gaps)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("readings", nargs="?", help="a CSV file")
parser.add_argument("--normal", type=int, default=500, help="the first rows, known to be normal")
parser.add_argument("--per-night", type=int, default=200, help="the rows that each night adds")
parser.add_argument("--output", type=Path, default=Path(), help="where monitor_plant.png goes")
arguments = parser.parse_args()
arguments.output.mkdir(parents=True, exist_ok=True)

plant, diary = sensors_in(arguments.readings) if arguments.readings else (simulated_plant(), [])
stream = xr.DataArray(plant, dims=("row", "sensor"), name="reading")

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "nightly.yaml").write_text(NIGHTLY)
    nightly = read_config(Path(folder, "nightly.yaml"))
    stream[: arguments.normal].to_zarr(nightly.source, zarr_format=2)
    diary.append(run_flow(nightly).title)

    for night, start in enumerate(range(arguments.normal, len(stream), arguments.per_night), 1):
        stream[start : start + arguments.per_night].to_zarr(nightly.source, append_dim="row")
        found = run_flow(nightly).findings
        diary.append(f"Night {night}: {found['anomalies']} anomalies in {found['checked']} samples")
        if found["drift"]:
            sensors = [f"{name} ({share:.0%})" for name, share in found["contributors"].items()]
            diary.append(f"ALARM on night {night}. Look at {', '.join(sensors)}")
            break
    else:
        diary.append("No alarm")

    # What an engineer does next: chart the stream against the last good model.
    check = {"job": "monitor", "model": nightly.output, "source": nightly.source}
    check |= {"output": f"{folder}/check.zarr", "cluster": "threads"}
    if counters := run_flow(make_config(check)).facts.get("not watched"):
        diary.append(f"Not watched: {counters}")
    figure = control_chart(xr.open_zarr(check["output"]))
    figure.savefig(arguments.output / "monitor_plant.png")

print("", *diary, sep="\n")  # at the end, so that Prefect's log does not bury it
