"""Several files as one source: a glob, a folder or a list, of any format."""

import os
from pathlib import Path

import anndata
import iris_sample_data
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

from pca_dist import PCA, PCADistError, load
from pca_dist.config import read_config
from pca_dist.jobs import run_job
from tests.oracles import (
    assert_exact,
    climate_field,
    counts,
    decaying,
    small_blocks,
    write_array,
    write_field,
)


@pytest.fixture
def shards(tmp_path):
    """Twelve shards, whose names sort otherwise as text, among what writers leave beside them."""
    values, folder = decaying(60, 5), tmp_path / "shards"
    (folder / "_temporary").mkdir(parents=True)
    for number, part in enumerate(np.split(values, 12)):
        np.save(folder / f"part-{number}.npy", part)
    np.save(folder / "part-12.npy", values[:0])
    np.save(folder / "_temporary/part-0.npy", values)
    for name in ("_SUCCESS", ".part-0.npy.crc", "README.md", "config.json"):
        (folder / name).write_text("not data")
    return folder, values


@pytest.mark.parametrize("form", ["", "*", "part-*.npy", "**/*.npy"])
def test_a_folder_or_a_glob_is_read_in_natural_order(shards, form):
    folder, values = shards
    with small_blocks():
        scores = PCA(2).fit_transform(folder / form)
    np.testing.assert_allclose(scores, PCA(2).fit_transform(values), atol=1e-8)


def test_a_list_keeps_its_order_and_is_recorded(shards, tmp_path):
    folder, values = shards
    paths = [folder / "part-2.npy", str(folder / "part-[01].npy")]
    pca = PCA(2).fit(paths)
    pca.save(tmp_path / "model.zarr")
    recorded = load(tmp_path / "model.zarr").to_dataset().attrs["source"]
    expected = pca.transform(values[np.r_[10:15, :10]])
    np.testing.assert_allclose(pca.transform(recorded), expected, atol=1e-8)
    with pytest.raises(PCADistError, match=r"part-2.npy is given twice"):
        PCA(2).fit([*paths, folder / "part-2.npy"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: np.save(path, np.ones((5, 6))), r"part-3.npy has 6 along 'feature'"),
        (lambda path: os.truncate(path, 200), r"part-3.npy is truncated"),
        (lambda path: os.truncate(path, 0), r"part-3.npy is empty"),
        (lambda path: path.with_suffix(".nc").touch(), r"several formats.*part-3.nc"),
    ],
)
def test_a_bad_shard_is_named(shards, spoil, message):
    spoil(shards[0] / "part-3.npy")
    with pytest.raises(PCADistError, match=message):
        PCA(2).fit(shards[0])


@pytest.mark.parametrize("change", [lambda path: np.save(path, np.ones((9, 5))), os.remove])
def test_a_file_that_changes_once_it_is_open_is_refused(shards, change):
    scores = PCA(2).fit(shards[0]).transform(shards[0])
    change(shards[0] / "part-3.npy")
    with pytest.raises(PCADistError, match=r"part-3.npy was rewritten while"):
        scores.compute()


def test_zarr_stores_are_joined_and_keep_their_guard_against_lost_chunks(tmp_path):
    values = 280 + decaying(60, 8)
    for number, part in enumerate(np.split(values, 3)):
        write_array(tmp_path / f"{number}.zarr", part, (5 + number, 4))
    assert_exact(PCA(2).fit(tmp_path), values)
    (tmp_path / "1.zarr/c/1/0").unlink()
    with pytest.raises(PCADistError, match=r"Chunk 1/0 of .*1.zarr.* is lost"):
        PCA(2).fit(tmp_path / "*.zarr")


def test_a_file_with_its_grid_the_other_way_up_is_matched_by_label(tmp_path):
    field = climate_field()
    field[:24].to_netcdf(tmp_path / "a.nc")
    write_field(tmp_path / "b.zarr", field[24:, ::-1], {"lat": 3})
    with small_blocks():
        assert_exact(PCA(2).fit([tmp_path / "b.zarr", tmp_path / "a.nc"]), field)


@pytest.mark.parametrize("dim", ["time", "image"])
def test_files_without_dates_follow_their_names(tmp_path, dim):
    field = climate_field().drop_vars("time").swap_dims(time=dim)
    for year in range(4):
        field[12 * year : 12 * year + 12].to_netcdf(tmp_path / f"{8 + year}.nc")
    np.testing.assert_allclose(PCA(2).fit_transform(tmp_path), PCA(2).fit_transform(field), 0, 1e-8)


MEMBERS = {
    "scalar": ("realization", lambda data, n: data.assign_coords(realization=n)),
    "dimension": ("number", lambda data, n: data.expand_dims(number=[n])),
    "attribute": ("member", lambda data, n: data.assign_attrs(variant_label=f"r{n}i1p1f1")),
    "file name": ("member", lambda data, n: data),
}


@pytest.mark.parametrize("kind", MEMBERS)
@pytest.mark.slow
def test_each_member_of_an_ensemble_may_have_its_own_files(tmp_path, kind):
    dim, marked = MEMBERS[kind]
    runs = [climate_field(seed=seed) for seed in range(3)]
    for number, run in enumerate(runs):
        for start in (0,) if kind == "file name" else (0, 24):
            part = run if kind == "file name" else run[start : start + 24]
            marked(part.to_dataset(), number).to_netcdf(tmp_path / f"run{number}_{start}.nc")
    pca = PCA(3, sample_dims=[dim, "time"]).fit(tmp_path / "*.nc")
    assert_exact(pca, np.concatenate(runs))
    scores = pca.transform(tmp_path).isel({dim: 2})
    np.testing.assert_allclose(scores, pca.transform(runs[2]), atol=1e-8)
    with pytest.raises(PCADistError, match="3 members of an ensemble"):
        PCA(3).fit(tmp_path)


@pytest.mark.slow
def test_nemo_files_are_dated_by_the_coordinate_beside_their_counter():
    paths = sorted(Path(iris_sample_data.path, "NEMO").glob("*.nc"))
    months = xr.concat([xr.load_dataset(path).tos for path in paths], "time_counter")
    pca = PCA(2).fit(paths[::-1])
    assert_exact(pca, months)
    scores = pca.transform(paths[0].parent)
    assert list(scores.time_counter.values) == list(months.time_centered.values)


@pytest.mark.slow
def test_files_of_cells_are_matched_by_gene_and_keep_their_barcodes(tmp_path):
    values, genes = counts(90, 12), pd.DataFrame(index=[f"gene{n}" for n in range(12)])
    barcodes = [f"AAC{n}-1" for n in range(30)]
    forms = scipy.sparse.csr_matrix, np.asarray, scipy.sparse.csc_matrix
    for number, (part, form) in enumerate(zip(np.split(values, 3), forms, strict=True)):
        obs = pd.DataFrame({"total": part.sum(axis=1)}, barcodes)
        cells = anndata.AnnData(form(part), obs, genes.assign(common=part.sum(axis=0) > 9))
        cells[:, np.roll(np.arange(12), 5 * number)].copy().write_h5ad(tmp_path / f"d{number}.h5ad")
    with small_blocks():
        pca = PCA(3).fit(tmp_path)
    assert_exact(pca, values)
    scores = pca.transform(tmp_path)
    assert list(scores.obs.values) == 3 * barcodes
    assert list(scores.file.values[::30]) == ["d0", "d1", "d2"]
    assert_exact(PCA(2, select={"total": "5.."}).fit(tmp_path), values[values.sum(axis=1) >= 5])
    cells[:, 1:].copy().write_h5ad(tmp_path / "d3.h5ad")
    with pytest.raises(PCADistError, match=r"d3.h5ad lacks 1 of the 12.*gene0"):
        PCA(3).fit(tmp_path)


def test_forecasts_are_joined_by_when_they_were_made(tmp_path):
    runs = climate_field().rename(time="step").assign_coords(step=[0, 1, 2] * 16)
    for day in range(16):
        made = np.datetime64("2020-01-01", "ns") + np.timedelta64(day, "D")
        valid = ("step", made + np.arange(3) * np.timedelta64(1, "D"))
        run = runs[3 * day : 3 * day + 3].assign_coords(time=made, valid_time=valid)
        run.to_netcdf(tmp_path / f"_{day}.nc")
    assert_exact(PCA(2).fit(tmp_path / "*.nc"), runs.values.reshape(16, -1))


@pytest.mark.slow
def test_a_config_lists_its_files_from_its_own_folder(shards, tmp_path):
    source = "[shards/part-1.npy, shards/part-0.npy, 'shards/part-1?.npy']"
    (tmp_path / "fit.yaml").write_text(
        f"source: {source}\noutput: out.zarr\ncluster: threads\nmethod: {{n_components: 2}}"
    )
    run_job(read_config(tmp_path / "fit.yaml"))
    assert_exact(load(tmp_path / "out.zarr"), shards[1][np.r_[:10, 50:60]])


@pytest.mark.parametrize(("select", "rows"), [(None, range(60)), ("12..44", range(12, 45))])
def test_absent_samples_of_joined_stores_can_be_skipped(tmp_path, select, rows):
    values = 280 + decaying(60, 8)
    for number, part in enumerate(np.split(values, 3)):
        write_array(tmp_path / f"{number}.zarr", part, (5, 8))
    (tmp_path / "1.zarr/c/1/0").unlink()
    (tmp_path / "2.zarr/c/2/0").unlink()
    pca = PCA(2, unwritten="skip", select=select and {"sample": select})
    with pytest.warns(UserWarning, match="are skipped"):
        pca.fit(tmp_path)
    assert_exact(pca, values[np.setdiff1d(rows, np.r_[25:30, 50:55])])


@pytest.mark.parametrize(
    ("pattern", "output"), [("*.npy", "s.npy"), ("**/*.npy", "a/b/s.npy"), ("p*", "past/s.csv")]
)
def test_an_output_that_the_next_job_would_read_as_data_is_refused(tmp_path, pattern, output):
    (folder := tmp_path / "run[1]").mkdir()
    np.save(folder / "part.npy", decaying(20, 4))
    pca = PCA(2).fit(folder / pattern)
    with pytest.raises(PCADistError, match="would be read as data"):
        pca.export(folder / output)
    pca.export(folder / "scores.csv")
