"""A rolling window equals a refit of exactly its samples, and a revision reads only its periods."""

import icechunk
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from pca_dist import PCA, Monitor, load
from pca_dist.errors import DataError, ParameterError
from pca_dist.matrix.progress import reporting_to
from pca_dist.sources.formats.zarr_reader import ZarrReader
from pca_dist.store.results import history, read_model
from tests.oracles import assert_exact, decaying, process, write_array, write_field
from tests.updating import K3, append, append_field, daily, revise, update

pytestmark = pytest.mark.slow

VALUES = decaying(1500, 6)
QUICK = {"check": False, "scores": False}


@pytest.fixture
def chunks_read(monkeypatch):
    reads, copy = [], ZarrReader._copy
    monkeypatch.setattr(
        ZarrReader, "_copy", lambda self, at, out: (reads.append(at.place[0]), copy(self, at, out))
    )
    return reads


@pytest.mark.parametrize(
    "method",
    [
        {"anomalies": "month", "detrend": 2, "regress_out": ["load", "shift"], "standardize": True},
        {"anomalies": "month", "base_period": "2001..2001"},
        {"time_mean": "month", "remove_field_mean": True},
    ],
)
def test_a_window_of_prepared_samples_equals_a_fit_of_its_dates(paths, method):
    (folder, source), days = paths, np.arange(1461)
    field = daily(VALUES[:1461] + 0.01 * days[:, None] * np.arange(6))
    field = field.assign_coords(
        load=("time", np.sin(days)), shift=("time", (days // 400 + days % 2).astype("U1"))
    )
    field = field.assign_coords(x=np.arange(6))
    write_field(source, field[:730], {"time": 40})
    update(folder, source, K3 | method, window="2y", **QUICK)
    for start, stop, first in [(730, 1095, "2002-01-01"), (1095, 1461, "2003-01-01")]:
        append_field(source, field[start:stop])
        field[start - 50] += 1
        revise(source / "v", start - 50, field[start - 50].values)
        update(folder, source)
        refit = PCA(3, select={"time": f"{first}.."}, **method).fit(field[:stop])
        assert load(folder).n_samples_ == refit.n_samples_
        np.testing.assert_allclose(
            load(folder).explained_variance_, refit.explained_variance_, 1e-8
        )
        np.testing.assert_allclose(
            abs(load(folder).transform(field[800:1095])),
            abs(refit.transform(field[800:1095])),
            0,
            1e-7,
        )


def test_a_step_that_learns_stays_fixed_and_fills_the_gaps_of_a_night(paths):
    (folder, source), values = paths, VALUES[:260].copy()
    values[[150, 240], 2] = np.nan
    write_array(source, values[:200], (20, 6))
    update(folder, source, K3 | {"missing": "mean"}, window=100)
    append(source, values[200:])
    update(folder, source)
    values[240, 2] = np.nanmean(values[100:200, 2])
    assert_exact(load(folder), values[160:])


def test_a_night_reads_only_the_start_of_the_window_and_what_changed(paths, chunks_read):
    (folder, source), values = paths, VALUES.copy()
    update(folder, write_array(source, values[:1400], (16, 6)), K3, window=1000, **QUICK)
    append(source, values[1400:1410])
    values[900] += 1
    revise(source, 900, values[900])
    chunks_read.clear()
    summary = update(folder, source)
    assert set(chunks_read) == {410 // 16, 900 // 16, 1399 // 16, 1409 // 16}
    assert "900 to 903 (counted" in summary.facts["revised"] == history(folder)[-1].facts["revised"]
    assert_exact(load(folder), values[410:1410])

    for file in (folder / "summaries").iterdir():
        file.write_bytes(file.read_bytes()[:100])
    append(source, values[1410:])
    update(folder, source)
    assert_exact(load(folder), values[500:])


def test_a_first_update_of_a_long_record_calibrates_from_its_summaries(paths):
    (folder, source), values, passes = paths, process(6, seed=0)(400_000), []
    values[:, 2] = np.arange(len(values))  # a counter
    write_array(source, values, (5000, 6), compressors=None)
    with reporting_to(lambda stage, done, total: passes.extend([stage] * (not done))):
        update(folder, source, K3, scores=False)
    assert "Finding trends" not in passes
    assert passes.count("Summarising") == 2  # the second is for the model without the counter
    ours = Monitor.from_datasets(read_model(folder))
    refitted = Monitor(PCA(3)).fit(values)
    assert list(ours.trending_features_) == [2]
    # The rows are the same, and the two fits without them share nine tenths of their samples.
    np.testing.assert_allclose(
        [ours.t2_limit_, ours.q_limit_], [refitted.t2_limit_, refitted.q_limit_], rtol=0.01
    )


def test_a_window_of_data_too_wide_for_summaries_is_refitted(paths):
    (folder, source), values = paths, decaying(60, 4200)
    update(folder, write_array(source, values[:50], (10, 4200)), K3, window=40, **QUICK)
    append(source, values[50:])
    update(folder, source)
    assert_exact(load(folder), values[20:])
    assert not (folder / "summaries").exists()


WRITERS = {
    "x.zarr": lambda path, field: field.to_zarr(path, mode="w", consolidated=False),
    "x.csv": lambda path, field: field.to_pandas().add_prefix("x").to_csv(path),
    "x.npy": lambda path, field: np.save(path, field.values),
}


@pytest.mark.parametrize(
    ("name", "window"), [("x.zarr", "300d"), ("x.csv", "300d"), ("x.npy", 300)]
)
def test_a_source_may_drop_its_old_rows_while_it_holds_the_window(tmp_path, name, window):
    folder, source, field = tmp_path / "model", tmp_path / name, daily(VALUES)
    for start, stop in [(0, 400), (111, 411), (700, 1050)]:
        WRITERS[name](source, field[start:stop])
        summary = update(folder, source, K3, window=window, **QUICK)
        assert_exact(load(folder), VALUES[stop - 300 : stop])
        if start == 111 and name != "x.npy":
            assert (summary.facts["added"][:3], "revised" in summary.facts) == ("11 ", False)
    WRITERS[name](source, field[761:1060])
    with pytest.raises(DataError, match="still in the window"):
        update(folder, source)


@pytest.mark.filterwarnings("ignore:The source lacks")
@pytest.mark.parametrize("name", ["x.zarr", "x.csv"])
def test_rows_appended_out_of_order_count_for_as_long_as_their_dates_do(tmp_path, name):
    folder, source, field = tmp_path / "model", tmp_path / name, daily(VALUES)
    nights = [[*range(50), *range(52, 110), 51], [110, 50], [*range(112, 151)], [111, -1], [152]]
    days = []
    for night in nights:
        if night == [111, -1]:  # one is late, and one so late that it never counts
            field = field.assign_coords(time=[*field.time.values[:-1], np.datetime64("2000")])
        WRITERS[name](source, field[(days := days + night)])
        facts = update(folder, source, K3, window="100d").facts
        assert_exact(load(folder), VALUES[[day for day in days if day > max(days) - 100]])
        assert "refitted" not in facts
    assert [version.facts["added"] for version in history(folder)] == [99, 2, 39, 1, 1]
    assert "2000-01-01" in facts["too old"]


@pytest.mark.filterwarnings("ignore:The source lacks")
@pytest.mark.parametrize("name", ["x.zarr", "x.csv"])
@pytest.mark.parametrize("late", [20, 61, 62])
def test_a_late_row_does_not_hide_that_the_window_lost_others(tmp_path, name, late):
    folder, source, field = tmp_path / "model", tmp_path / name, daily(VALUES)
    days = [*range(late), *range(late + 1, 111), late, *range(111, 162)]
    WRITERS[name](source, field[days[:-1]])
    update(folder, source, K3, window="100d", **QUICK)
    for first in (105, 110):  # the late row comes soon after the first, or is the first
        WRITERS[name](source, field[days[first:]])
        with pytest.raises(DataError, match="still in the window"):
            update(folder, source)
    WRITERS[name](source, field[days[60:]])
    update(folder, source)
    assert_exact(load(folder), VALUES[62:162])


@pytest.mark.filterwarnings("ignore:The source lacks")
@pytest.mark.parametrize("order", [1, -1])
def test_an_old_row_does_not_hide_a_loss_in_a_source_that_was_also_edited(tmp_path, order):
    folder, source, field = tmp_path / "model", tmp_path / "x.csv", daily(VALUES)
    WRITERS["x.csv"](source, field[[*range(20), *range(21, 111), 20, *range(111, 161)]][::order])
    update(folder, source, K3, window="100d", **QUICK)
    kept = [*range(62, 130), *range(131, 162)]
    WRITERS["x.csv"](source, field[[20, *kept[49:]]][::order])
    with pytest.raises(DataError, match="still in the window"):
        update(folder, source)
    WRITERS["x.csv"](source, field[[20, *kept]][::order])
    update(folder, source)
    assert_exact(load(folder), VALUES[kept])


@pytest.mark.parametrize("calendar", ["noleap", "360_day"])
def test_lost_rows_are_noticed_in_any_calendar(tmp_path, calendar):
    folder, source = tmp_path / "model", tmp_path / "x.zarr"
    time = xr.date_range("0001-01-01", periods=len(VALUES), calendar=calendar, use_cftime=True)
    field = daily(VALUES).assign_coords(time=time)
    for start, stop in [(0, 150), (60, 160)]:
        WRITERS["x.zarr"](source, field[start:stop])
        update(folder, source, K3, window="100d", **QUICK)
        assert_exact(load(folder), VALUES[stop - 100 : stop])
    WRITERS["x.zarr"](source, field[71:170])
    with pytest.raises(DataError, match="still in the window"):
        update(folder, source)


@pytest.mark.filterwarnings("ignore:The source lacks")
def test_an_outage_longer_than_the_window_is_no_loss(tmp_path):
    folder, source, field = tmp_path / "model", tmp_path / "x.csv", daily(VALUES)
    WRITERS["x.csv"](source, field[:100])
    update(folder, source, K3, window="100d", **QUICK)
    WRITERS["x.csv"](source, field[[*range(50, 100), *range(300, 320)]])
    update(folder, source)
    assert_exact(load(folder), VALUES[300:320])


def test_a_table_with_its_newest_row_first_has_a_window_too(tmp_path):
    folder, source = tmp_path / "model", tmp_path / "x.csv"
    for start, stop in [(0, 150), (0, 160), (55, 170), (80, 180)]:
        WRITERS["x.csv"](source, daily(VALUES)[start:stop][::-1])
        update(folder, source, K3, window="100d")
        assert_exact(load(folder), VALUES[stop - 100 : stop])
    WRITERS["x.csv"](source, daily(VALUES)[95:190][::-1])
    with pytest.raises(DataError, match="still in the window"):
        update(folder, source)


@pytest.mark.filterwarnings("ignore:The source lacks")
@pytest.mark.parametrize("order", [1, -1])
def test_a_row_may_be_deleted_but_an_export_must_span_the_window(tmp_path, order):
    folder, source, field = tmp_path / "model", tmp_path / "x.csv", daily(VALUES)
    for days in (range(80), [*range(40), *range(41, 80)]):
        WRITERS["x.csv"](source, field[list(days)][::order])
        update(folder, source, K3, window="100d", **QUICK)
        assert_exact(load(folder), VALUES[list(days)])
    WRITERS["x.csv"](source, field[10:90][::order])
    with pytest.raises(DataError, match="still in the window"):
        update(folder, source)


def test_a_folder_of_shards_gains_some_late_and_loses_the_oldest(tmp_path):
    folder, source = tmp_path / "model", tmp_path / "shards"
    table = pd.DataFrame(VALUES[:500]).add_prefix("x")
    table["date"] = pd.date_range("2001", periods=500, freq="min")
    source.mkdir()

    def write(*shards):
        for shard in shards:
            table[100 * shard : 100 * shard + 100].to_parquet(source / f"{shard}.parquet")

    write(0, 1, 3)
    update(folder, source, K3, window="350min", **QUICK)
    write(2, 4)
    (source / "0.parquet").unlink()
    facts = update(folder, source).facts
    assert (facts["added"], facts["revised"][:30]) == (
        "100 rows",
        "100 step(s) have arrived late ",
    )
    assert_exact(load(folder), VALUES[150:500])


def test_a_window_counts_the_samples_of_all_members_and_is_kept(paths, command):
    (folder, source), values = paths, VALUES[:120].reshape(2, 60, 6)
    write_field(source, xr.DataArray(values, dims=("member", "time", "x"), name="v"))
    method = K3 | {"sample_dims": ["member", "time"]}
    for window, message in [(41, "multiple"), ("5d", "needs dates"), ("0d", "such as 365d")]:
        with pytest.raises(ParameterError, match=message):
            update(folder, source, method, window=window)
    update(folder, source, method, window=40, **QUICK)
    assert_exact(load(folder), values[:, 40:].reshape(-1, 6))
    assert "conflicts" in command("update", folder, source, "--window", 60).stderr
    assert command("update", folder, source, "--window", "none", "--refit").returncode == 0
    assert_exact(load(folder), VALUES[:120])


def test_icechunk_commits_tell_what_is_written_and_what_changed(paths, chunks_read):
    (folder, source), values = paths, VALUES[:416].copy()
    values[410:] = 0  # which in plain Zarr could be unwritten
    repository = icechunk.Repository.create(icechunk.local_filesystem_storage(str(source)))
    with repository.transaction("main", message="first") as store:
        zarr.create_array(store, name="v", data=values[:400], chunks=(16, 6))
    update(folder, source, K3, window=320, **QUICK)
    session = repository.writable_session("main")
    array = zarr.open_array(session.store, path="v")
    array.append(values[400:])
    array[200] = values[200] = values[200] + 1
    assert "up to date" in update(folder, source).title
    session.commit("second")
    chunks_read.clear()
    assert "200 to 201 (counted" in update(folder, source).facts["revised"]
    assert set(chunks_read) <= {96 // 16, 200 // 16, 24, 25}
    assert_exact(load(folder), values[96:])
