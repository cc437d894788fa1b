"""An update equals a refit, reads only what is new, and refuses all but an append."""

import json
import os
import shutil

import anndata
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr

from pca_dist import PCA, Monitor, PCADistError, PCADistWarning, load
from pca_dist.config import make_config
from pca_dist.data.sources.zarr_reader import ZarrReader
from pca_dist.jobs import run_job
from pca_dist.jobs.fit import with_report
from pca_dist.store.results import history, resolve
from tests.oracles import (
    assert_exact,
    assert_same_model,
    climate_field,
    decaying,
    write_array,
    write_field,
)
from tests.test_monitor import process


def update(folder, source, method=None, **keys):
    paths = {"output": str(folder), "source": str(source), "cluster": "threads"}
    return run_job(make_config({"job": "update", "method": method} | paths | keys))


def append(path, rows):
    zarr.open_array(str(path), mode="r+").append(rows)


def append_field(path, field):
    field.drop_encoding().to_zarr(path, append_dim="time")


@pytest.fixture
def paths(tmp_path):
    return tmp_path / "model", tmp_path / "x.zarr"


K3 = {"n_components": 3}


def test_a_hundred_uneven_appends_equal_one_fit(paths):
    folder, source = paths
    ends = np.cumsum([5, *np.random.default_rng(0).geometric(0.15, 100)])
    values = decaying(ends[-1], 12) + 1e4
    write_array(source, values[:5], (16, 12))
    update(folder, source, K3 | {"standardize": True}, scores=False, check=False)
    for rows in np.split(values, ends)[1:-1]:
        append(source, rows)
        update(folder, source, keep=2)
    assert_exact(load(folder), values, standardize=True)
    assert [version.facts["samples"] for version in history(folder)] == list(ends)
    assert sorted(path.name[:6] for path in folder.glob("*.zarr")) == ["000100", "000101"]


@pytest.mark.parametrize(
    "method",
    [
        {"weights": "coslat", "standardize": True, "anomalies": "month"},
        {"select": {"lat": "-60..60"}, "center": False},
        {"n_components": 0.9, "whiten": True},
        {"n_components": "cv"},
    ],
)
def test_updates_of_a_masked_field_equal_a_refit(paths, method):
    (folder, source), field, method = paths, climate_field(months=72), K3 | method
    write_field(source, field[:26], {"time": 5})
    update(folder, source, method)
    for months in (slice(26, 27), slice(27, 60), slice(60, 72)):
        before = load(folder)
        append_field(source, field[months])
        update(folder, source)
    refit, version = PCA(**method).fit(field), xr.open_zarr(resolve(folder))
    assert_same_model(load(folder), refit)
    expected = refit.score_dataset(refit.match(field[60:], select=method.get("select")))
    for name in ("scores", "t2", "q"):
        xr.testing.assert_allclose(version[name], expected[name], rtol=1e-6, atol=1e-8)
    cosines = np.nansum(before.components_[:2] * refit.components_[:2], axis=1)
    expected = np.degrees(np.arccos(np.abs(cosines)))
    np.testing.assert_allclose(version.component_angle[:2], expected, atol=1e-4)


def test_a_rotated_model_is_updated_and_its_report_expires_with_it(paths):
    (folder, source), values = paths, decaying(150, 8)
    write_array(source, values[:100], (40, 8))
    page = with_report(update(folder, source, K3 | {"rotation": "varimax"}), folder).facts["report"]
    assert os.path.exists(page)
    append(source, values[100:])
    update(folder, source, keep=1)
    assert_same_model(load(folder), PCA(3, rotation="varimax").fit(values))
    assert not os.path.exists(page)


def test_members_and_sample_weights(paths):
    (folder, source), rng = paths, np.random.default_rng(0)
    dims = ("member", "time", "x")
    data = xr.Dataset(
        {"v": (dims, decaying(120, 9).reshape(3, 40, 9)), "w": ("time", rng.uniform(1, 3, 40))},
        {"time": np.arange(40)},
    )
    method = K3 | {"sample_dims": ["member", "time"], "variables": "v"}
    write_field(source, data.isel(time=slice(25)), {"time": 10})
    update(folder, source, method, sample_weight="w")
    append_field(source, data.isel(time=slice(25, None)))
    update(folder, source)
    assert_same_model(load(folder), PCA(**method).fit(data, sample_weight="w"))


def test_only_the_new_chunks_and_two_fingerprints_are_read(paths, monkeypatch):
    (folder, source), values, reads = paths, decaying(1000, 8), []
    write_array(source, values[:850], (100, 8))
    update(folder, source, K3)
    append(source, values[850:])
    copy = ZarrReader._copy
    monkeypatch.setattr(ZarrReader, "_copy", lambda s, at, *a: (reads.append(at), copy(s, at, *a)))
    update(folder, source)
    assert sorted(reads) == [(0, 0), (8, 0), (9, 0)]
    assert "No new samples" in update(folder, source).title
    assert len(history(folder)) == 2


@pytest.mark.parametrize("solver", ["auto", "incremental"])
def test_data_too_wide_for_an_exact_summary(paths, solver):
    (folder, source), values = paths, decaying(400, 4200)
    values += 1e-3 * np.random.default_rng(0).standard_normal(values.shape)
    write_array(source, values[:300], (50, 4200))
    update(folder, source, K3 | {"solver": solver}, check=False)
    append(source, values[300:])
    update(folder, source)
    pca = load(folder)
    assert (resolve(folder) + "/summary" in map(str, folder.glob("*/summary"))) == (
        solver != "auto"
    )
    assert pca.passes_ == 1 or solver == "auto"
    assert_exact(pca, values, tol=max(1e-6, pca.error_estimate_.max()))


def test_options_are_reused_and_conflicts_refused(paths, command):
    (folder, source), values = paths, decaying(90, 6)
    write_array(source, values[:60], (20, 6))
    assert command("update", folder, source, "-k", 2, "--standardize").returncode == 0
    append(source, values[60:])
    for options in (["-k", 3], ["--no-center"], ["--sample-weight", "w"]):
        done = command("update", folder, source, *options)
        assert (done.returncode, "conflicts" in done.stderr) == (2, True)
    done = command("update", folder, source, "-k", 2, "--memory-limit", "8GiB")
    assert "Version 2" in done.stdout
    assert_exact(load(folder), values, standardize=True)
    assert command("update", folder, source, "-k", 3, "--refit").returncode == 0
    assert load(folder).n_components_ == 3
    assert_exact(load(folder), values, standardize=True)
    past = json.loads(command("info", folder, "--json").stdout)["history"]
    assert [(v["version"], v["added"]) for v in past] == [(1, 60), (2, 30), (3, 90)]
    assert "3 of 3 versions" in command("info", folder).stdout
    assert command("transform", folder, source, folder.parent / "s.zarr").returncode == 0


CHANGES = {
    "has 20 written steps": lambda f: f[:20],
    "other values in the first": lambda f: f + 1,
    "other values in the last": lambda f: f.where(f.time != f.time[23], f + 1e-9),
    "other labels": lambda f: f[[0, 2, 1, *range(3, 48)]],
    "another order": lambda f: f.isel(lat=slice(None, None, -1)),
    "'lon'": lambda f: f.isel(lon=slice(1, None)),
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_source_that_was_not_just_appended_to_is_refused(paths, message):
    (folder, source), field = paths, climate_field()
    write_field(source, field[:24], {"time": 6})
    update(folder, source, K3, check=False)
    shutil.rmtree(source)
    write_field(source, changed := CHANGES[message](field), {"time": 6})
    with pytest.raises(PCADistError, match=message):
        update(folder, source)
    update(folder, source, refit=True)
    assert_exact(load(folder), changed)


@pytest.mark.parametrize("fill", [np.nan, 0.0, -999.0])
def test_unwritten_samples_are_waited_for(paths, fill):
    (folder, source), values = paths, decaying(100, 8)
    array = zarr.create_array(source, shape=(100, 8), chunks=(10, 4), dtype="f8", fill_value=fill)
    with pytest.raises(PCADistError, match="written yet"):
        update(folder, source, K3)
    array[:33] = values[:33]
    assert "67 step" in update(folder, source, K3).facts["waiting"]
    array[33:60] = values[33:60]
    array[60:80, :4] = values[60:80, :4]  # the writer is half way across these
    update(folder, source)
    assert_exact(load(folder), values[:60])
    array[60:] = values[60:]
    assert "waiting" not in update(folder, source).facts
    assert_exact(load(folder), values)


def test_a_skipped_sample_that_arrives_late_is_not_lost_in_silence(paths):
    (folder, source), values = paths, decaying(60, 8)
    array = zarr.create_array(source, shape=(60, 8), chunks=(10, 8), dtype="f8", fill_value=np.nan)
    array[:30] = values[:30]
    update(folder, source, K3)
    array[40:] = values[40:]
    with pytest.warns(PCADistWarning, match="30 to 39"):
        assert update(folder, source).facts["unwritten"] == "samples 30 to 39"
    array[30:40] = values[30:40]
    with pytest.raises(PCADistError, match="lacked 10"):
        update(folder, source)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "ppca"], "Only pca can be updated"),
        (["-k", 40], "more than the data can give"),
        (["--keep", 0], "keep='0'"),
        (["--no-check", "--hold-on-drift"], "needs the check"),
    ],
)
def test_bad_options_are_named_and_write_nothing(paths, command, options, message):
    folder, source = paths
    done = command("update", folder, write_array(source, decaying(30, 5), (10, 5)), *options)
    assert (done.returncode, folder.exists()) == (2, False)
    assert message in done.stderr


def test_a_sparse_store_grows_too(paths):
    (folder, source), values = paths, decaying(200, 15)
    values = (values - values.mean(axis=0)).clip(0)
    for rows in (120, 200):
        anndata.AnnData(scipy.sparse.csr_matrix(values[:rows])).write_zarr(source)
        update(folder, source, K3)
    assert [version.facts["added"] for version in history(folder)] == [120, 80]
    assert_exact(load(folder), values)


def test_a_folder_with_other_files_is_never_written_to(paths):
    folder, source = paths
    write_array(source, decaying(30, 5), (10, 5))
    PCA(2).fit(source).save(folder)
    for output, message in [(folder, "not a model folder"), (source / "m", "inside the input")]:
        with pytest.raises(PCADistError, match=message):
            update(output, source)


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


def test_a_hole_in_a_stored_chunk_is_waited_for(paths):
    (folder, source), values = paths, decaying(120, 8) + 5
    array = zarr.create_array(source, shape=(100, 8), chunks=(50, 8), dtype="f8", fill_value=0)
    array[:] = values[:100]
    update(folder, source, K3)
    array.resize((120, 8))
    array[110:] = values[110:]
    for refit in (False, True):
        with pytest.warns(PCADistWarning, match=" 100 .*--unwritten fill"):
            assert "--unwritten fill" in update(folder, source, refit=refit).facts["waiting"]
        assert load(folder).n_samples_ == 100
    array[100:110] = values[100:110]
    update(folder, source)
    assert_exact(load(folder), values)


@pytest.mark.parametrize("fill", [0.0, np.nan])
@pytest.mark.parametrize("names", ["a", "ab"])
def test_a_lagging_chunk_or_variable_is_waited_for(paths, fill, names):
    (folder, source), values = paths, decaying(108, 8) + 5
    method = K3 | {"variables": list(names)}

    def write(table):
        own = zip(names, np.split(table, len(names), axis=1), strict=True)
        encoding = {n: {"chunks": (10, 4), "fill_value": fill, "_FillValue": None} for n in names}
        data = xr.Dataset({name: (("time", "x"), part) for name, part in own})
        data.to_zarr(source, mode="w", encoding=encoding, consolidated=False)

    write(values[:105])
    update(folder, source, method)
    lagging = values.copy()
    lagging[105:, 4:] = fill
    write(lagging)
    with pytest.warns(PCADistWarning, match="time 105"):
        assert "3 step" in update(folder, source).facts["waiting"]
    write(values)
    update(folder, source)
    np.testing.assert_allclose(
        load(folder).explained_variance_, PCA(3).fit(values).explained_variance_
    )


def test_real_zeros_are_taken_if_usual_or_accepted(paths):
    (folder, source), values = paths, np.random.default_rng(0).poisson([1, 2, 40], (300, 3)) * 1.0
    values[250, 2] = 0
    array = zarr.create_array(source, shape=(100, 3), chunks=(50, 1), dtype="f8", fill_value=0)
    array[:] = values[:100]
    for rows in (values[100:200], values[200:]):
        assert "waiting" not in update(folder, source, K3).facts
        append(source, rows)
    with pytest.warns(PCADistWarning, match=" 250 "):
        update(folder, source)
    update(folder, source, {"unwritten": "fill"})
    assert_exact(load(folder), values)


@pytest.mark.parametrize("day", [40, 110])
def test_a_missing_day_is_passed_and_its_backfill_noticed(paths, day):
    (folder, source), values = paths, decaying(130, 8)
    gappy = values.copy()
    gappy[day] = np.nan
    write_array(source, gappy[:100], (50, 8))
    update(folder, source, K3)
    append(source, gappy[100:])
    update(folder, source)
    assert "up to date" in update(folder, source).title
    assert load(folder).n_samples_ == 129
    zarr.open_array(source, mode="r+")[day] = values[day]
    with pytest.raises(PCADistError, match=f"filled in at .* {day} .*--refit"):
        update(folder, source)
    update(folder, source, refit=True)
    assert_exact(load(folder), values)


def test_repeated_dates_are_never_fitted(paths):
    (folder, source), field = paths, climate_field()
    write_field(source, field[:24], {"time": 6})
    update(folder, source, K3, check=False)
    for _ in range(2):
        append_field(source, field[24:30])
    for output, refit in [(folder, False), (folder, True), (folder.parent / "new", False)]:
        with pytest.raises(PCADistError, match=r"twice.*Remove the repeats, at 30 to 35"):
            update(output, source, refit=refit)


@pytest.mark.parametrize("k", [None, 0.99])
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


def test_a_version_is_not_overwritten_and_a_lost_one_is_refitted(paths, command):
    (folder, source), values = paths, decaying(60, 6)
    update(folder, write_array(source, values, (20, 6)), K3 | {"standardize": True})
    for output in (resolve(folder), folder / "versions" / "a.zarr"):
        done = command("fit", source, output, "--overwrite")
        assert (done.returncode, "inside the model folder" in done.stderr) == (2, True)
    shutil.rmtree(resolve(folder))
    with pytest.raises(PCADistError, match="--refit"):
        update(folder, source)
    update(folder, source, refit=True)
    assert_exact(load(folder), values, standardize=True)


def test_defaults_may_be_named_and_a_refit_takes_options_back(paths, command):
    (folder, source), field = paths, climate_field()
    write_field(source, field, {"time": 12})
    update(folder, source, K3 | {"standardize": True, "anomalies": "month", "weights": "coslat"})
    assert (
        "up to date"
        in command(
            "update", folder, source, "--variable", field.name, "--sample-dim", "time"
        ).stdout
    )
    undone = ["--no-standardize", "--anomalies", "none", "--weights", "none", "--select", "none"]
    assert command("update", folder, source, "--refit", *undone).returncode == 0
    assert_same_model(load(folder), PCA(3).fit(field))


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_bad_value_is_reported_at_its_place_in_the_source(paths, value):
    (folder, source), values = paths, decaying(220, 6)
    values[205, 2] = value
    update(folder, write_array(source, values[:200], (50, 6)), K3)
    append(source, values[200:])
    with pytest.raises(PCADistError, match=r" 205, \w+ 2\."):
        update(folder, source)
