"""A revision anywhere in the source reaches the next version, and an append stays cheap."""

import json
import shutil
import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr

from pca_dist import PCA, PCADistWarning, load
from pca_dist.jobs.update.holes import describe_holes
from pca_dist.matrix.reading import BlockReader
from pca_dist.sources.formats.zarr_reader import ZarrReader
from pca_dist.store.results import history, resolve
from tests.oracles import assert_exact, decaying, write_array, write_field
from tests.updating import K3, append, daily, revise, update

VALUES = decaying(150, 6)


@pytest.fixture
def rows_read(monkeypatch):
    """The positions along the first axis of the Zarr chunks that are decoded."""
    reads, copy = [], ZarrReader._copy
    monkeypatch.setattr(
        ZarrReader, "_copy", lambda self, at, out: (reads.append(at.place[0]), copy(self, at, out))
    )
    return reads


def write_months(folder, field, months):
    for month in months:
        field.sel(time=f"2001-{month:02}").to_netcdf(folder / f"{month:02}.nc")
    return folder / "*.nc"


@pytest.mark.parametrize("added", [0, 45])
@pytest.mark.parametrize("step", [0, 47, 101, 104])
@pytest.mark.slow
def test_one_revised_value_gives_a_version_that_equals_a_refit(paths, step, added):
    (folder, source), values = paths, VALUES[: 105 + added].copy()
    update(folder, write_array(source, values[:105], (20, 3)), K3, check=False)
    values[step, 4] += 1
    revise(source, step, values[step])
    append(source, values[105:])
    assert f" {step} (counted from 0)" in update(folder, source).facts["revised"]
    assert_exact(load(folder), values)
    scores = xr.open_zarr(resolve(folder)).scores
    assert list(scores["sample"]) == [step, *range(105, 105 + added)]
    np.testing.assert_allclose(scores, load(folder).transform(values[scores["sample"]]))
    assert [version.facts["added"] for version in history(folder)] == [105, added]
    assert "up to date" in update(folder, source).title


WRITERS = {
    "x.nc": lambda path, values: daily(values).to_netcdf(path),
    "x.npy": np.save,
    "x.h5ad": lambda path, values: anndata.AnnData(scipy.sparse.csr_matrix(values)).write(path),
    "x.zarr": lambda path, values: write_array(
        path, values, (10, 6), shards=(40, 6), overwrite=True
    ),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.slow
def test_a_file_written_again_is_revised_only_if_its_values_changed(tmp_path, name):
    folder, source, values = tmp_path / "model", tmp_path / name, VALUES.clip(0)
    for rows, has_changed in [(60, False), (100, False), (150, True)]:
        if has_changed:
            values[[30, 31]] = values[[31, 30]] * [[1], [2]]
        WRITERS[name](source, values[:rows])
        assert ("revised" in update(folder, source, K3, check=False).facts) == has_changed
        assert_exact(load(folder), values[:rows])


@pytest.mark.slow
def test_a_copied_store_is_read_once_and_not_refitted(paths, rows_read):
    folder, source = paths
    update(folder, write_array(source, VALUES[:105], (20, 6)), K3, check=False)
    copy = shutil.copytree(source, source.with_name("copy.zarr"), copy_function=shutil.copy)
    for rows, chunks in [(slice(105, 130), range(7)), (slice(130, 150), [6, 7])]:
        append(copy, VALUES[rows])
        rows_read.clear()
        assert not {"revised", "refitted"} & update(folder, copy).facts.keys()
        assert sorted(rows_read) == list(chunks)
    assert_exact(load(folder), VALUES)


@pytest.mark.slow
def test_a_long_record_keeps_a_small_state_and_rereads_only_its_last_chunk(paths, rows_read):
    (folder, source), values = paths, np.random.default_rng(0).normal(size=(70_000, 3)) * [3, 2, 1]
    update(folder, write_array(source, values[:32_100], (700, 3)), K3, check=False, scores=False)
    for start, stop in [(32_100, 33_000), (33_000, 69_999), (69_999, 70_000)]:
        append(source, values[start:stop])
        rows_read.clear()
        assert not {"revised", "refitted"} & update(folder, source).facts.keys()
        assert min(rows_read) == start // 700
    assert len(xr.open_zarr(resolve(folder)).attrs["update"]) < 16_000
    values[12_345] += 5
    revise(source, 12_345, values[12_345])
    assert "12288 to 12799" in update(folder, source).facts["revised"]
    assert_exact(load(folder), values)


def test_a_source_without_stamps_is_compared_by_its_values(paths, monkeypatch):
    (folder, source), values = paths, VALUES.copy()
    monkeypatch.setattr("pca_dist.jobs.update.periods._files", lambda matrix, keys: [])
    update(folder, write_array(source, values, (20, 6)), K3, check=False)
    assert "up to date" in update(folder, source).title
    values[50] *= -1
    revise(source, 50, values[50])
    update(folder, source)
    assert_exact(load(folder), values)


@pytest.mark.slow
def test_revised_packing_and_weights_are_noticed(paths):
    folder, source = paths
    data = xr.Dataset({"v": daily(VALUES), "w": ("time", np.ones(150)), "size": ("x", np.ones(6))})
    method = K3 | {"variables": "v", "weights": "size"}
    update(folder, write_field(source, data, {"time": 50}), method, sample_weight="w", check=False)
    zarr.open_array(source / "v", mode="r+").attrs["scale_factor"] = 2.0
    update(folder, source)
    assert_exact(load(folder), 2 * VALUES)
    revise(source / "size", 1, 3)
    update(folder, source)
    assert_exact(load(folder), 2 * VALUES, weights=[1, 3, 1, 1, 1, 1])
    revise(source / "w", 7, 2)
    update(folder, source)
    assert_exact(load(folder), 2 * VALUES[[7, *range(150)]], weights=[1, 3, 1, 1, 1, 1])


def test_a_revision_may_change_the_mask(paths):
    (folder, source), values = paths, VALUES.copy()
    update(folder, write_array(source, values[:100], (50, 6)), K3)
    values[:, 2] = np.nan
    write_array(source, values, (50, 6), overwrite=True)
    update(folder, source)
    assert_exact(load(folder), values)


def test_a_folder_without_digests_is_refitted_once(paths):
    (folder, source), values = paths, VALUES.copy()
    update(folder, write_array(source, values[:100], (20, 6)), K3, check=False)
    root = zarr.open_group(resolve(folder), mode="r+")
    state = json.loads(root.attrs["update"])
    state["seen"] = {key: state["seen"][key] for key in ("steps", "sizes", "labels", "skipped")}
    root.attrs["update"] = json.dumps(state)
    values[50] += 3
    write_array(source, values, (20, 6), overwrite=True)
    assert "no digests" in update(folder, source).facts["refitted"]
    assert_exact(load(folder), values)
    assert xr.open_zarr(resolve(folder)).t2.size == 50
    assert "up to date" in update(folder, source).title


@pytest.mark.slow
def test_a_glob_rereads_one_old_sample_and_finds_a_revised_file(tmp_path, monkeypatch):
    folder, field, counts = tmp_path / "model", daily(VALUES[:120].copy()), []
    update(folder, source := write_months(tmp_path, field, [1, 2, 3]), K3, check=False)
    read_block = BlockReader.read

    def counted(*arguments):
        counts.append(len((block := read_block(*arguments)).values))
        return block

    write_months(tmp_path, field, [4])
    with monkeypatch.context() as patch:
        patch.setattr(BlockReader, "read", counted)
        update(folder, source)
    assert max(counts) == 30 + 1
    field[40:45] += 1
    write_months(tmp_path, field, [2])
    assert "2001-02-10 to 2001-02-14" in update(folder, source).facts["revised"]
    assert_exact(load(folder), field)


@pytest.mark.parametrize("first", [[], [1, 2]])
@pytest.mark.slow
def test_a_missing_month_is_named_until_it_arrives_and_is_then_taken_in(tmp_path, command, first):
    folder, field, hole = tmp_path / "model", daily(VALUES), "2001-02-28 and 2001-04-01"
    if first:
        update(folder, write_months(tmp_path, field, first), K3, check=False)
    source = write_months(tmp_path, field, sorted({1, 2, 4} - set(first)))
    with pytest.warns(PCADistWarning, match=hole):
        update(folder, source, K3, check=False)
    write_months(tmp_path, field, [5])
    assert hole in update(folder, source).facts["missing"]
    assert hole in command("info", folder).stdout
    write_months(tmp_path, field, [3])
    facts = update(folder, source).facts
    assert ("31 step(s) have arrived late" in facts["revised"], "missing" in facts) == (
        True,
        False,
    )
    assert_exact(load(folder), field)


DAYS, MONTHS = pd.date_range("2000", "2003-12-31"), pd.date_range("2000", "2004", freq="MS")
HOURS = pd.date_range("2000-01-03", periods=2000, freq="h")
RECORDS = {
    "days": DAYS,
    "months": MONTHS,
    "360 days": xr.date_range("2000", periods=1000, calendar="360_day", use_cftime=True),
    "winter days": DAYS[DAYS.month.isin([12, 1, 2])],
    "winter months": MONTHS[MONTHS.month.isin([11, 12, 1, 2, 3])],
    "all but summer": MONTHS[~MONTHS.month.isin([7, 8])],
    "working days": pd.bdate_range("2000", "2002").drop(["2001-04-13", "2001-04-16"]),
    "office hours": HOURS[(HOURS.dayofweek < 5) & HOURS.hour.isin(range(9, 17))],
}


@pytest.mark.parametrize("name", RECORDS)
def test_the_habits_of_a_record_are_no_holes_but_a_lost_month_is(name):
    def holes(dates):
        field = xr.DataArray(np.ones((len(dates), 2)), {"time": dates}, ("time", "x"))
        with warnings.catch_warnings(action="ignore"):
            return describe_holes(PCA(1).prepare(field), 0)

    dates = RECORDS[name]
    assert holes(dates) == ""
    lost = (dates.year == 2000) & (dates.month == 2) if name == "office hours" else None
    lost = (dates.year == 2001) & (dates.month == 1) if lost is None else lost
    assert str(dates[lost.argmax() - 1])[:10] in holes(dates[~lost])
