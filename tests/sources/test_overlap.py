"""Files that share samples are refused, and files whose labels only recur are not."""

import shutil

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

from pca_dist import PCA, PCADistError
from tests.oracles import assert_exact, counts, decaying

VALUES = decaying(120, 3)
DATES = pd.date_range("2026-01-01", periods=100)
LABELS = {"time": DATES, "id": np.arange(100), "name": [f"n{n}" for n in range(100)]}
FEATURES = list("abc")


def table(rows=slice(100), **labels):
    return pd.DataFrame(VALUES[rows], columns=FEATURES).assign(**labels)


def revised(part):
    return part.assign(a=part.a + 1)


def write(folder, *parts, suffix="parquet", index=False):
    for number, part in enumerate(parts):
        getattr(part, f"to_{suffix}")(folder / f"part{number}.{suffix}", index=index)
    return folder


def assert_refused(source, cause="", **parameters):
    with pytest.raises(PCADistError, match=rf"overlap: .*part0.* and .*part1.*{cause}"):
        PCA(2, **parameters).fit(source)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("label", LABELS)
def test_a_date_or_an_id_in_two_files_is_refused_whatever_its_values(tmp_path, suffix, label):
    whole = table(**{label: LABELS[label]})
    for second in (whole[40:], revised(whole[40:])):
        write(tmp_path, whole[:60], second, suffix=suffix)
        for index in (None, label):
            assert_refused(tmp_path, f"the {label} {LABELS[label][40]}, and 20 ", index=index)


@pytest.mark.parametrize(
    "incidental",
    [
        lambda part: part,  # with c, which is revised too and no feature
        lambda part: part.reset_index(drop=True).reset_index(),
        lambda part: part.assign(id=np.arange(60)),
        lambda part: part.assign(updated_at=part.time.max()),
        lambda part: part.assign(time=part.time.where(part.index != 5, DATES[4])),  # as clocks do
    ],
)
def test_incidental_columns_do_not_hide_an_overlap(tmp_path, incidental):
    whole = table(time=DATES)
    write(tmp_path, incidental(whole[:60]), incidental(whole[40:].assign(a=0.5, c=whole.a)))
    assert_refused(tmp_path, variables=["a", "b"])


def test_files_of_all_stations_overlap_by_one_date(tmp_path):
    whole = table(time=DATES[:25].repeat(4), station=list("wxyz") * 25)
    assert_refused(write(tmp_path, whole[:60], revised(whole[56:])), "and 4 samples")


APART = {
    "stations in turn": {"time": np.tile(DATES[:60], 2), "station": np.repeat(["x", "y"], 60)},
    "places": {"time": np.tile(DATES[:40], 3), "lat": np.repeat([1.5, 2.5, 3.5], 40)},
    "visits": {"id": np.tile(np.arange(40), 3), "time": DATES[:3].repeat(40)},
    "events": {"time": DATES[np.random.default_rng(0).integers(100, size=120)]},
    "days cut between files": {"time": DATES[:40].repeat(3)},
    "classes": {"kind": ["x", "y"] * 60},
    "row numbers": {"index": np.tile(np.arange(40), 3)},
    "missing dates": {"time": pd.date_range("2026", periods=120).where(np.arange(120) % 40 > 0)},
    "no labels": {},
}


@pytest.mark.parametrize("kind", APART)
def test_files_whose_labels_recur_by_design_fit(tmp_path, kind):
    whole = table(slice(120), **APART[kind])
    write(tmp_path, whole[:40], whole[40:80], whole[80:])
    assert_exact(PCA(2, variables=FEATURES).fit(tmp_path), VALUES)


def test_each_remedy_for_stations_with_the_same_dates_works(tmp_path):
    stations = table(slice(60), time=DATES[:60]), table(slice(60, 120), time=DATES[:60])
    assert_refused(write(tmp_path, *stations), "add a column.*station=a/.*--index file")
    pca = PCA(2, index="file").fit(tmp_path)
    assert_exact(pca, VALUES)
    assert list(pca.transform(tmp_path).file.values[::60]) == ["part0", "part1"]
    write(tmp_path, *(part.assign(station=f"s{n}") for n, part in enumerate(stations)))
    assert_exact(PCA(2, index="time").fit(tmp_path), VALUES)
    for number, part in enumerate(stations):
        (folder := tmp_path / f"hive/station={number}").mkdir(parents=True)
        write(folder, part)
    assert_exact(PCA(2).fit(tmp_path / "hive"), VALUES)


def test_partitions_may_hold_the_same_ids_and_values(tmp_path):
    for copy in range(2):
        (folder := tmp_path / f"copy={copy}").mkdir()
        write(folder, table(id=LABELS["id"]))
    assert_exact(PCA(2, index="id").fit(tmp_path), np.tile(VALUES[:100], (2, 1)))


def test_rows_with_only_their_numbers_are_refused_if_their_values_repeat(tmp_path):
    assert_refused(write(tmp_path, table()[:60], table()[40:], index=True), "the same samples")


@pytest.mark.parametrize("label", ["time", "id"])
def test_rows_that_were_appended_to_one_file_again_are_refused(tmp_path, label):
    whole = table(**{label: LABELS[label]})
    with pytest.raises(PCADistError, match=r"append was repeated.* from 60 on.* from 40 on"):
        PCA(2).fit(write(tmp_path, pd.concat([whole[:60], whole[40:]]), suffix="csv"))
    runs = pd.concat([whole[:60], revised(whole[:60])])
    assert_exact(PCA(2).fit(write(tmp_path, runs, suffix="csv")), runs[FEATURES].to_numpy())


WRITERS = {
    "csv": lambda path, values: pd.DataFrame(values).add_prefix("x").to_csv(path),
    "parquet": lambda path, values: pd.DataFrame(values).add_prefix("x").to_parquet(path),
    "npy": np.save,
    "nc": lambda path, values: xr.DataArray(values, dims=("image", "x")).to_netcdf(path),
    "h5ad": lambda path, values: anndata.AnnData(scipy.sparse.csc_matrix(values)).write(path),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_copy_is_refused_and_a_file_that_only_starts_alike_is_not(tmp_path, suffix):
    first, second = np.split(counts(60, 12), 2)
    WRITERS[suffix](tmp_path / f"part0.{suffix}", first)
    shutil.copy(tmp_path / f"part0.{suffix}", tmp_path / f"part1.{suffix}")
    assert_refused(tmp_path, "the same samples")
    second[:10] = first[:10]
    WRITERS[suffix](tmp_path / f"part1.{suffix}", second)
    assert_exact(PCA(2).fit(tmp_path), np.vstack([first, second]))


def test_blank_files_are_no_copies(tmp_path):
    parts = np.zeros((10, 3)), np.zeros((10, 3)), VALUES
    for number, part in enumerate(parts):
        np.save(tmp_path / f"part{number}.npy", part)
    assert_exact(PCA(2).fit(tmp_path), np.vstack(parts))


def test_the_ids_beside_tensors_follow_the_same_rule(tmp_path):
    np.savez(tmp_path / "part0.npz", x=VALUES[:60], ids=np.arange(60))
    np.savez(tmp_path / "part1.npz", x=VALUES[60:], ids=np.arange(40, 100))
    assert_refused(tmp_path, "the ids 40")
