"""A plant's nightly export: the command, its exit codes, its journal and its pages."""

import html
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pca_dist import PCA, Monitor
from pca_dist.config import make_config
from pca_dist.flows import run_flow
from pca_dist.jobs import run_job
from pca_dist.store.folders import Folder
from tests.oracles import process, write_array
from tests.updating import append, revise

pytestmark = pytest.mark.slow


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Hourly readings that follow those of `monitor.zarr`."""
    monkeypatch.chdir(tmp_path)
    times = pd.date_range("2026-01-01", periods=900, freq="h", name="time")
    readings = pd.DataFrame(process(8, seed=0)(900), times, [f"<b>{name}" for name in "abcdefgh"])
    readings[:600].to_csv("normal.csv")
    Monitor(PCA(5)).fit("normal.csv").save("monitor.zarr")
    return readings[600:].copy()


def night(stage=lambda name, step, *inputs: step(*inputs), **keys):
    paths = {"model": "monitor.zarr", "source": "export.csv", "output": "check.csv"}
    job = {"job": "monitor", "schedule": "0 6 * * *", "cluster": "threads"}
    return run_job(make_config(job | paths | keys), stage)


def journal():
    folder = Folder("check.csv.checks")
    return [xr.open_zarr(folder.path(version.result)) for version in folder.history()]


def text_of(page):
    with open(page, encoding="utf-8") as file:
        source = file.read()
    assert "<b>" not in source
    return html.unescape(" ".join(re.sub("<[^>]*>", " ", source.split("<body>")[1]).split()))


def test_only_an_alarm_fails_and_only_if_asked(plant, command):
    def code(*options):
        plant.to_csv("export.csv")
        paths = ("monitor.zarr", "export.csv", "check.zarr")
        return command("monitor", *paths, "--overwrite", "--alpha", 0.05, *options).returncode

    plant.iloc[3, 1] = np.nan
    assert code("--fail-on-alarm") == 0
    assert xr.open_zarr("check.zarr").anomaly.any()
    plant.iloc[100, 2] += 20
    assert (code(), code("--fail-on-alarm")) == (0, 3)
    assert xr.open_zarr("check.zarr").sizes["time"] == 300


def test_an_update_checks_gaps_and_fails_on_a_stuck_sensor(plant, command):
    options = ("-k", 5, "--missing", "mean", "--fail-on-alarm")
    assert command("update", "model", "normal.csv", *options).returncode == 0
    plant.iloc[:, 4], plant.iloc[3, 1] = 7.0, np.nan
    plant[:30].to_csv("normal.csv", mode="a", header=False)
    assert command("update", "model", "normal.csv", *options).returncode == 3
    facts = Folder("model").latest().facts
    assert (facts["stuck"], facts["checked"]) == (["<b>e"], 30)


def test_each_sample_is_checked_once_through_kills_repeats_and_late_rows(plant):
    def killed_at(fatal):
        def stage(name, step, *inputs):
            if name == fatal:
                raise KeyboardInterrupt
            return step(*inputs)

        return stage

    exports = [plant[:50].drop(plant.index[20:25]), plant[:90], plant[60:140], plant[140:200]]
    for export, fatal in zip(exports, ("enter", "publish", "write", "enter"), strict=True):
        export.to_csv("export.csv")
        with pytest.raises(KeyboardInterrupt):
            night(killed_at(fatal))
        assert night().findings["checked"] == len(pd.read_csv("check.csv"))
        assert night().title == "No new samples"
    checks = journal()
    assert [check.sizes["time"] for check in checks] == [45, 45, 50, 60]
    assert sorted(np.concatenate([check.time for check in checks])) == list(plant.index[:200])


def test_a_run_that_loses_a_race_enters_nothing(plant):
    def overtaken(name, step, *inputs):
        if name == "enter":
            night()
        return step(*inputs)

    plant.to_csv("export.csv")
    assert night(overtaken).title == "No new samples"
    assert [check.sizes["time"] for check in journal()] == [300]


def test_a_sensor_is_seen_to_stick_across_runs_and_to_recover(plant):
    plant.iloc[3:20, 0], found = 7.0, []
    for start in range(0, 25, 5):
        plant[start : start + 5].to_csv("export.csv")
        found.append(night(keep=2))
    assert [each.findings["stuck"] for each in found] == [[], [], ["<b>a"], ["<b>a"], []]
    assert (found[3].table[0]["from"], found[3].table[0]["samples"]) == ("2026-01-26 03:00", "17")


def test_an_export_without_any_values_is_an_alarm(plant):
    plant.iloc[1:] = np.nan
    plant[:70].to_csv("export.csv")
    assert night().findings["stuck"] == list(plant.columns)


@pytest.mark.parametrize("fill", [np.nan, 0])
def test_an_unlabelled_store_is_followed_and_its_unfilled_end_waits(tmp_path, monkeypatch, fill):
    monkeypatch.chdir(tmp_path)
    draw = process(8, seed=1)
    Monitor(PCA(5)).fit(draw(300)).save("monitor.zarr")
    write_array("x.zarr", draw(40), (100, 8), fill_value=fill)
    assert night(source="x.zarr").findings["checked"] == 40
    append("x.zarr", np.vstack([draw(5), np.full((35, 8), fill)]))
    assert (night(source="x.zarr").title, len(journal())) == ("Check of 5 samples", 2)
    assert night(source="x.zarr").title == "No new samples"
    revise("x.zarr", slice(45, 80), draw(35))
    assert night(source="x.zarr").findings["checked"] == 35


def test_a_table_and_a_store_of_the_same_sensors_match_by_name(plant):
    plant.to_csv("export.csv")
    assert night(only_new=False).title == "Check of 300 rows"
    store = xr.DataArray(plant.iloc[:, ::-1], dims=("time", "sensor"), name="v")
    store.to_zarr("export.zarr", consolidated=False)
    night(source="export.zarr", output="check.zarr")
    np.testing.assert_allclose(xr.open_zarr("check.zarr").t2, pd.read_csv("check.csv").t2)


def test_the_page_has_the_verdict_then_the_alarms_then_the_charts(plant, command):
    plant.iloc[24:48, 1], plant.iloc[100, 2] = np.nan, 40
    plant.to_csv("export.csv")
    night()
    assert command("report", "check.csv", "page.html").returncode == 0
    text = text_of("page.html")
    assert text.startswith("Alarm: <b>b dead; 1 spell out of limits")
    dead = text.index("dead 2026-01-27 00:00 2026-01-27 23:00 24 <b>b")
    spike = text.index("out of limits 2026-01-30 04:00 2026-01-30 04:00 1 <b>c")
    assert dead < spike < text.index("Unusual samples")


def test_the_update_flow_keeps_the_history_fresh(plant, prefect_server, monkeypatch):
    events = []
    monkeypatch.setattr(
        "pca_dist.flows.definitions.emit_event", lambda e, *_, **__: events.append(e)
    )

    def update(rows, **keys):
        rows.to_csv("normal.csv", mode="a", header=False)
        job = {"job": "update", "source": "normal.csv", "output": "model", "cluster": "threads"}
        run_flow(make_config(job | {"method": {"n_components": 5}} | keys))
        return text_of("model/history.html")

    plant.iloc[:20, 0], plant.iloc[150, 3] = 7.0, 1e6
    update(plant[:0])
    assert update(plant[:100]).startswith("Alarm: <b>a stuck From version 2")
    assert events == ["pca-dist.alarm"]
    assert update(plant[100:200]).startswith("Held back for gross errors")
    text = update(plant[:0], if_held="drop")
    assert "2026-01-26 00:00 to 2026-01-30 03:00 <b>a stuck" in text
    assert re.search(r"Held batches .* gross errors .*2026-02-01 06:00.* version 3 History", text)
