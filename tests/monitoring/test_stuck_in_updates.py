"""An update follows a sensor's spell from the versions before."""

import json

import pandas as pd
import pytest
import xarray as xr

from pca_dist import load
from pca_dist.store.results import resolve
from tests.oracles import process


@pytest.mark.slow
def test_a_sensor_is_named_though_no_single_night_shows_it_stuck(tmp_path, command):
    days = pd.date_range("2026-01-01", periods=224, name="time")
    table = pd.DataFrame(process(6, seed=0)(224), days, list("abcdef"))
    table.iloc[200:, 2] = table["c"].mean()
    source, folder, named = tmp_path / "plant.csv", tmp_path / "model", []
    for stop in (200, 208, 216, 224):
        table[:stop].to_csv(source)
        assert command("update", folder, source, "-k", "3").returncode == 0
        if stop > 200:
            check = xr.open_zarr(resolve(str(folder)), group="check")
            named.append(json.loads(check.attrs["stuck"]))
    assert named == [[], ["c"], ["c"]]
    (alarm,) = (each for each in json.loads(check.attrs["alarms"]) if each["kind"] == "stuck")
    assert (alarm["from"], alarm["samples"]) == (str(days[200].date()), 24)
    assert load(folder).n_samples_ == 224
