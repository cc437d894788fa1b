"""A plain fit gets its limits from the source that it was fitted to."""

import numpy as np
import pytest
import xarray as xr

from tests.oracles import process, write_array


@pytest.mark.slow
def test_a_source_whose_gaps_were_filled_is_recognised(tmp_path, command):
    draw, model, output = process(10, seed=0), tmp_path / "m.zarr", tmp_path / "found.zarr"
    values = draw(400)
    values[np.random.default_rng(0).random(values.shape) < 0.03] = np.nan
    own = write_array(tmp_path / "own", values, (50, 10))
    new = write_array(tmp_path / "new", draw(400), (50, 10))
    assert command("fit", own, model, "-k", "3", "--missing", "mean").returncode == 0
    assert "holds others" in command("monitor", model, new, output, "--reference", new).stderr
    assert command("monitor", model, new, output).returncode == 0
    assert xr.open_zarr(output).anomaly.values.mean() < 0.04


@pytest.mark.slow
def test_a_source_whose_dead_sensor_was_dropped_is_recognised(tmp_path, command):
    values, model = process(10, seed=0)(400), tmp_path / "m.zarr"
    values[20:, 4] = np.nan
    own = write_array(tmp_path / "own", values, (50, 10))
    assert command("fit", own, model, "-k", "3", "--max-missing", "0.5").returncode == 0
    assert command("monitor", model, own, tmp_path / "found.zarr").returncode == 0
    assert xr.open_zarr(tmp_path / "found.zarr").anomaly.values.mean() < 0.04
