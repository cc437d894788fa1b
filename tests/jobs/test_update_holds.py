"""A gross error, or drift if asked, holds an update back until it is accepted or dropped."""

import numpy as np
import pytest
import xarray as xr

from pca_dist import load
from pca_dist.store.results import history, resolve
from tests.oracles import assert_exact, process, write_array, write_field
from tests.updating import K3, append, append_field, daily, revise, update

VALUES = process(10, seed=0)(260)
VALUES.flags.writeable = False


def spoiled(step, error=-9999.0):
    values = VALUES.copy()
    values[step, 3] = error
    return values


@pytest.fixture
def unwritten_report(monkeypatch):
    """Drawing the page takes most of the time of a held update."""
    monkeypatch.setattr("pca_dist.report.held_page", lambda summary, check: summary.title)


@pytest.mark.parametrize("policy", ["accept", "drop"])
@pytest.mark.slow
def test_a_held_update_exits_3_keeps_the_model_and_can_go_on(paths, command, policy):
    (folder, source), values = paths, spoiled(220)
    update(folder, write_array(source, values[:200], (50, 10)), K3)
    append(source, values[200:])
    held = command("update", folder, source, "--keep", 1)
    assert held.returncode == 3
    assert_exact(load(folder), values[:200])
    for text in (held.stdout, (folder / "held.html").read_text()):
        assert " 220 (counted from 0)" in text
        assert f"--if-held {policy} (in a config, if_held: {policy})" in text
    assert command("update", folder, source, "--if-held", policy).returncode == 0
    assert_exact(load(folder), values if policy == "accept" else np.delete(values, 220, axis=0))
    assert np.isnan(xr.open_zarr(resolve(folder)).t2[20].values) == (policy == "drop")
    assert history(folder)[-1].facts["gross_errors"] == 1
    assert not (folder / "held.html").exists()


SITUATIONS = {
    "one sample": (200, 201, 200, {}, {}),
    "one sample in a new season": (212, 213, 212, {"anomalies": "month"}, {}),
    "new season": (200, 260, 230, {"anomalies": "month"}, {}),
    "refit": (200, 260, 230, {}, {"refit": True}),
    "refit with other features": (200, 260, 230, {"select": {"x": "0..5"}}, {"refit": True}),
    "too few rows for limits": (8, 12, 10, {}, {}),
    "every component": (200, 260, 230, {"n_components": None, "standardize": True}, {}),
    "revision": (200, 200, 70, {}, {}),
    "revision and append": (200, 260, 70, {}, {}),
}


@pytest.mark.parametrize("name", SITUATIONS)
@pytest.mark.slow
def test_a_gross_error_is_held_and_its_correction_published(paths, unwritten_report, name):
    (folder, source), (seen, total, step, method, keys) = paths, SITUATIONS[name]
    field = daily(VALUES[:total])
    update(folder, write_field(source, field[:seen], {"time": 50}), K3 | method)
    if total > seen:
        append_field(source, field[seen:])
    revise(source / "v", (step, 3), -9999)
    later = {"select": None} if keys else {}
    held = update(folder, source, later, **keys)
    assert (held.findings["held"], len(history(folder))) == (True, 1)
    assert held.facts["gross errors"].startswith(f"at time {step} (")
    revise(source / "v", step, VALUES[step])
    assert "held" not in update(folder, source, later, **keys).findings
    assert load(folder).n_samples_ == total


@pytest.mark.parametrize("steps", [[0], [130], range(100, 130)])
@pytest.mark.slow
def test_the_first_version_is_held_too(paths, unwritten_report, steps):
    folder, source = paths
    write_array(source, spoiled(list(steps), 1e20), (50, 10))
    assert update(folder, source, K3).findings == {"gross_errors": len(steps), "held": True}
    assert history(folder) == []
    update(folder, source, K3, if_held="drop")
    assert_exact(load(folder), np.delete(VALUES, steps, axis=0))


@pytest.mark.slow
def test_dropped_samples_stay_out_until_they_are_corrected(paths):
    (folder, source), values = paths, spoiled(200)
    update(folder, write_array(source, values[:200], (50, 10)), K3)
    append(source, values[200:201])
    update(folder, source, if_held="drop")
    assert_exact(load(folder), values[:200])
    append(source, values[201:])
    for step, refit in [(10, False), (200, False), (20, True)]:
        values[step, 0] += 1
        revise(source, step, values[step])
        assert " 200 (counted" in update(folder, source, refit=refit).facts["dropped"]
        assert_exact(load(folder), np.delete(values, 200, axis=0))
    values[200] = VALUES[200]
    revise(source, 200, values[200])
    assert "dropped" not in update(folder, source).facts
    assert_exact(load(folder), values)


@pytest.mark.parametrize("policy", ["accept", "drop"])
@pytest.mark.slow
def test_drift_is_held_with_exit_3_and_can_go_on(paths, command, unwritten_report, policy):
    (folder, source), values = paths, VALUES.copy()
    values[200:] += 4
    update(folder, write_array(source, values[:200], (50, 10)), K3)
    append(source, values[200:])
    held = command("update", folder, source, "--hold-on-drift")
    assert (held.returncode, f"--if-held {policy}" in held.stdout) == (3, True)
    assert "drift" in (folder / "held.html").read_text()
    update(folder, source, hold_on_drift=True, if_held=policy)
    values[5] += 1
    revise(source, 5, values[5])
    update(folder, source)
    assert_exact(load(folder), values if policy == "accept" else values[:200])


def _rain(rng):
    return rng.exponential(size=(260, 10)) ** 2 * (rng.random((260, 1)) < 0.1)


def _waking_sensor(rng):
    return np.column_stack([VALUES, np.arange(260) > 230])


def _with_counter(rng):
    return np.column_stack([VALUES, 60.0 * np.arange(260)])


def _strong_seasons(rng):
    return VALUES + 100 * np.sin(np.arange(260) * 2 * np.pi / 365)[:, None]


@pytest.mark.parametrize(
    ("make", "method"),
    [
        (_rain, {}),
        (lambda rng: rng.lognormal(0, 1.5, (260, 10)), {"standardize": True}),
        (_waking_sensor, {"standardize": True}),
        (_waking_sensor, {"n_components": None}),
        (_strong_seasons, {"anomalies": "month"}),
        (_with_counter, {}),
    ],
)
@pytest.mark.slow
def test_rough_but_healthy_data_is_not_held(paths, make, method):
    (folder, source), field = paths, daily(make(np.random.default_rng(0)))
    update(folder, write_field(source, field[:120], {"time": 50}), K3 | method)
    for days in (slice(120, 121), slice(121, 260)):
        append_field(source, field[days])
        update(folder, source)
    assert load(folder).n_samples_ == 260


def test_a_counter_hides_no_gross_error(paths, unwritten_report):
    (folder, source), values = paths, _with_counter(None)
    update(folder, write_array(source, values[:200], (50, 11)), K3)
    values[230, 3] = -999
    append(source, values[200:])
    assert update(folder, source).facts["gross errors"].endswith(" 230 (counted from 0)")


def test_a_refit_takes_a_source_in_other_units(paths):
    folder, source = paths
    update(folder, write_array(source, VALUES, (50, 10)), K3)
    update(folder, write_array(source, 1000 * VALUES, (50, 10), overwrite=True), refit=True)
    assert_exact(load(folder), 1000 * VALUES)


@pytest.mark.slow
def test_members_are_dropped_by_the_step_and_weightless_samples_hold_nothing(paths):
    folder, source = paths
    values, weights = spoiled(120).reshape(2, 130, 10), np.ones(130)
    values[1, 110, 3], weights[110] = -9999, 0
    data = xr.Dataset({"v": (("member", "time", "x"), values), "w": ("time", weights)})
    method = K3 | {"sample_dims": ["member", "time"], "variables": "v"}
    update(folder, write_field(source, data.isel(time=slice(100))), method, sample_weight="w")
    append_field(source, data.isel(time=slice(100, None)))
    assert update(folder, source, if_held="drop").facts["dropped"] == "time 120 (counted from 0)"
    assert_exact(load(folder), np.delete(values, [110, 120], axis=1).reshape(-1, 10))
