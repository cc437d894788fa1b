"""An update checks its new samples against the old model, and keeps the limits current."""

import shutil

import numpy as np
import pytest
import xarray as xr

from pca_dist import PCA, Monitor, load
from pca_dist.store.results import history, resolve
from tests.oracles import process, write_array, write_field
from tests.updating import K3, append, append_field, update


@pytest.mark.slow
def test_new_samples_are_checked_and_drift_can_hold_them_back(paths):
    (folder, source), draw = paths, process(10, seed=0)
    write_array(source, draw(600), (100, 10))
    update(folder, source, {"n_components": 5})
    normal, old = draw(200), load(folder)
    normal[17, 3] += 10
    append(source, normal)
    assert not update(folder, source, hold_on_drift=True).findings["drift"]
    found = xr.open_zarr(resolve(folder), group="check").load()
    np.testing.assert_allclose(found.q, old.reconstruction_error(normal))
    assert (found.anomaly[17], found.top_feature[17, 0]) == (True, 3)
    append(source, draw(200) + 2)
    assert update(folder, source, hold_on_drift=True).findings["held"]
    assert load(folder).n_samples_ == 800
    update(folder, source)
    assert [version.facts.get("drift") for version in history(folder)] == [None, False, True]


@pytest.mark.slow
def test_limits_follow_a_model_that_starts_small(paths, command):
    (folder, source), draw = paths, process(200, seed=1)
    write_array(source, draw(12), (100, 200))
    update(folder, source, {"n_components": 5}, scores=False)
    for rows in (8, 30, 50, 100, 100, 200, 200, 200):
        append(source, draw(rows))
        assert not update(folder, source).findings.get("drift")
    new, output = write_array(folder.parent / "n.zarr", draw(5000), (1000, 200)), f"{folder}.zarr"
    shutil.rmtree(source)
    assert command("monitor", folder, new, output).returncode == 0
    assert 0.003 <= xr.open_zarr(output).anomaly.mean() <= 0.025


@pytest.mark.slow
def test_monitor_calibrates_a_plain_result_on_its_own_data(tmp_path, command):
    draw = process(10, seed=2)
    reference, new = draw(300), draw(100) + 1
    source, later = (
        write_array(tmp_path / name, x, (64, 10)) for name, x in [("x", reference), ("y", new)]
    )
    model, output = tmp_path / "m.zarr", tmp_path / "found.zarr"
    PCA(5).fit(source).save(model)
    append(source, new)
    assert "yes (p" in command("monitor", model, later, output, "--alpha", 0.05).stdout
    expected = Monitor(PCA(5), alpha=0.05).fit(reference).check(new)
    for name, found in xr.open_zarr(output).data_vars.items():
        np.testing.assert_allclose(found, expected[name], rtol=1e-6, err_msg=name)
    source.rename(tmp_path / "moved")
    for options, status in [([], 2), ([later], 2), ([tmp_path / "moved"], 0)]:
        options = ["--reference"] * len(options) + options
        done = command("monitor", model, later, output, "--overwrite", *options)
        assert (done.returncode, "--reference" in done.stderr) == (status, bool(status))


@pytest.mark.parametrize("k", [None, 0.99])
@pytest.mark.slow
def test_the_check_follows_a_rank_that_rises(paths, k):
    (folder, source), draw = paths, process(8, seed=0)
    write_array(source, draw(3), (50, 8))
    update(folder, source, {"n_components": k})
    for rows in (5, 100, 50):
        modes = load(folder).n_components_
        append(source, draw(rows))
        update(folder, source)
    assert xr.open_zarr(resolve(folder), group="check").sizes["mode"] == modes > 3


def test_drift_is_held_back_after_a_start_without_limits(paths):
    (folder, source), draw = paths, process(10, seed=0)
    write_array(source, draw(300), (100, 10))
    update(folder, source, K3, check=False)
    append(source, draw(100) + 3)
    assert update(folder, source, check=True, hold_on_drift=True).findings["held"]


@pytest.mark.slow
def test_a_new_season_leaves_the_others_checked(paths):
    folder, source = paths
    days = {"time": xr.date_range("2000-01-01", periods=400)}
    field = xr.DataArray(process(10, seed=0)(400), days, ("time", "x"), "v")
    field[335:] += 5
    write_field(source, field[:335], {"time": 50})
    update(folder, source, K3 | {"anomalies": "month"})
    append_field(source, field[335:])
    outcome = update(folder, source, hold_on_drift=True)
    assert (outcome.findings["held"], outcome.findings["checked"]) == (True, 34)
    assert outcome.facts["not checked"].startswith("31 step")
