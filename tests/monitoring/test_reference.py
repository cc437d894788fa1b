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
