"""Scores in Parquet, CSV and .npy, and how such files are published."""

import os

import fsspec
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client

from pca_dist import PCA, load
from pca_dist.errors import DataError, OutputExistsError, ParameterError
from pca_dist.store.files import entries
from tests.oracles import decaying, peak_bytes, small_blocks, write_array, write_field

VALUES = decaying(60, 6)
PCS = ["PC1", "PC2"]
READERS = {".parquet": pd.read_parquet, ".csv": pd.read_csv, ".csv.gz": pd.read_csv}


def svd_scores(values, pca):
    centred = values - values.mean(axis=0)
    axes = np.linalg.svd(centred, full_matrices=False)[2][: pca.n_components_]
    return centred @ axes.T * np.sign(np.vecdot(axes, pca.components_))


def labelled(**columns):
    coords = {name: ("id", column) for name, column in columns.items()}
    return xr.DataArray(VALUES, {"id": [f"s{n}" for n in range(60)]} | coords, ("id", "feature"))


@pytest.mark.parametrize("suffix", READERS)
def test_scores_keep_their_ids_and_other_columns(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr("pca_dist.store.formats.csv._SLAB_VALUES", 100)
    monkeypatch.setattr("pca_dist.store.formats.parquet._ROW_GROUP_VALUES", 100)
    dates = pd.date_range("2021-03-27", periods=60, freq="h", tz="Europe/Berlin")
    data = labelled(at=dates.tz_convert(None), PC1=np.arange(60), site=["a", 'b,"\n'] * 30)
    data["at"].attrs["timezone"] = "Europe/Berlin"
    (pca := PCA(2).fit(data)).export(path := tmp_path / f"scores{suffix}", data)
    table = READERS[suffix](path)
    assert list(table) == ["id", "at", "input_PC1", "site", *PCS, "t2", "q"]
    np.testing.assert_allclose(table[PCS], svd_scores(VALUES, pca), atol=1e-8)
    assert (list(table.id), list(table.site)) == (list(data.id), list(data.site))
    is_text = suffix != ".parquet"
    assert [at if is_text else at.isoformat() for at in table["at"]] == [
        d.isoformat() for d in dates
    ]


def test_text_that_a_spreadsheet_would_run_stays_text(tmp_path):
    risky, plain = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", " =1"], ["-1.5", "+", "a=b", "é"]
    data = labelled(**{"=note": (risky + plain) * 6})
    PCA(2).fit(data).export(tmp_path / "s.csv", data)
    PCA(2).fit(data).export(tmp_path / "s.parquet", data)
    assert list(pd.read_csv(tmp_path / "s.csv")["'=note"][:10]) == [f"'{t}" for t in risky] + plain
    assert list(pd.read_parquet(tmp_path / "s.parquet")["=note"][:10]) == risky + plain


@pytest.mark.slow
@pytest.mark.parametrize("on_cluster", [False, True])
def test_several_sample_dimensions_stream_in_order(tmp_path, command, request, on_cluster):
    days = xr.date_range("2000-02-25", periods=20, calendar="360_day")
    field = xr.DataArray(VALUES.reshape(3, 20, 6), {"time": days}, ("member", "time", "x"), "v")
    source = write_field(tmp_path / "x.zarr", field, {"time": 4})
    (pca := PCA(2, sample_dims=["member", "time"]).fit(field)).save(tmp_path / "m.zarr")
    where = request.getfixturevalue("scheduler") if on_cluster else "threads"
    for name in ("s.parquet", "s.npy", "s.nc"):
        with small_blocks(600):
            done = command(
                "transform", tmp_path / "m.zarr", source, tmp_path / name, "--cluster", where
            )
        assert done.returncode == 0, done.stderr
    expected, table = svd_scores(VALUES, pca), pd.read_parquet(tmp_path / "s.parquet")
    np.testing.assert_allclose(table[PCS], expected, atol=1e-8)
    assert list(table.member) == list(np.repeat(range(3), 20))
    assert list(table.time) == list(map(str, days)) * 3
    for scores in (np.load(tmp_path / "s.npy"), xr.load_dataset(tmp_path / "s.nc").scores):
        np.testing.assert_allclose(scores, expected.reshape(3, 20, 2), atol=1e-8)


@pytest.mark.slow
def test_a_cluster_gives_its_scores_in_waves(tmp_path, scheduler, monkeypatch):
    monkeypatch.setattr("pca_dist.matrix.lazy._WAVE_SHARE", 0)
    pca = PCA(2).fit(source := write_array(tmp_path / "x.zarr", VALUES, (5, 6)))
    with Client(scheduler), small_blocks(240):
        pca.export(tmp_path / "s.csv", source)
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "s.csv")[PCS], svd_scores(VALUES, pca), atol=1e-8
    )


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".parquet", ".npy", ".nc"])
def test_scores_are_never_held_whole(tmp_path, suffix):
    values = np.random.default_rng(0).normal(size=(200_000, 16))
    source = write_array(tmp_path / "x.zarr", values, (5000, 16))
    pca = PCA(16, memory_limit="24MiB").fit(values[:100])
    pca.export(tmp_path / f"warm{suffix}", values[:100])
    with small_blocks(2**20):
        assert (
            peak_bytes(lambda: pca.export(tmp_path / f"s{suffix}", source))[1] < values.nbytes / 2
        )


@pytest.mark.slow
def test_the_command_exports_stored_scores_and_checks(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = labelled().assign_coords(feature=["=a", *"bcdef"]).rename("v")
    write_field("x.zarr", data)
    write_field("odd.zarr", data.where((data.feature != "=a") | (data.id != "s7"), 500))
    for line in (
        "fit x.zarr m.zarr -k 2",
        "fit x.zarr bare.nc -k 2 --no-scores",
        "export bare.nc rescored.csv",
        "monitor m.zarr odd.zarr check.csv",
        "transform m.zarr x.zarr scores.zarr",
    ):
        assert (done := command(*line.split())).returncode == 0, done.stderr
    os.rename("x.zarr", "gone.zarr")
    assert command("export", "m.zarr", "stored.csv").returncode == 0
    assert command("export", "scores.zarr", "new.csv").returncode == 0
    assert "is gone" in command("export", "bare.nc", "none.csv").stderr
    for name in ("stored.csv", "rescored.csv", "new.csv"):
        table = pd.read_csv(name, index_col="id").loc[data.id]
        np.testing.assert_allclose(table[PCS], svd_scores(VALUES, load("m.zarr")), atol=1e-8)
    check = pd.read_csv("check.csv", index_col="id")
    assert (check.anomaly["s7"], check.top_feature_1["s7"]) == (True, "'=a")
    assert check.top_feature_1[~check.anomaly].isna().all()


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"fit none m{s}"
            for s in (".csv", ".parquet", ".npy", ".npz", ".XLSX", ".h5", ".zarr.zip")
        ),
        "transform none none s.safetensors",
        "monitor none none s.npy",
        "update m.nc none",
    ],
)
def test_a_name_that_would_lie_is_refused_before_any_work(tmp_path, command, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    done = command(*line.split())
    assert (done.returncode, "The output" in done.stderr, os.listdir()) == (2, True, [])


def test_a_model_from_memory_asks_for_its_samples(tmp_path):
    with pytest.raises(ParameterError, match=r"export\(path, X\)"):
        PCA(2).fit(VALUES).export(tmp_path / "s.csv")


@pytest.mark.parametrize("place", ["disk", pytest.param("s3", marks=pytest.mark.slow)])
def test_a_file_is_published_whole_and_replaces_nothing_unasked(tmp_path, request, place):
    folder = f"{tmp_path}/new" if place == "disk" else request.getfixturevalue("s3").url
    path, pca, gappy = f"{folder}/s[1].parquet", PCA(2).fit(VALUES), VALUES.copy()
    gappy[-1, 0] = np.nan

    def rows():
        with fsspec.open(path, expand=False) as file:
            return len(pd.read_parquet(file))

    pca.export(path, VALUES)
    with pytest.raises(OutputExistsError, match="--overwrite"):
        pca.export(path, VALUES[:5])
    with pytest.raises(DataError):
        pca.export(path, write_array(tmp_path / "x.zarr", gappy, (5, 6)), overwrite=True)
    assert rows() == 60
    pca.export(path, VALUES[:5], overwrite=True)
    pca.save(f"{folder}/m.nc")
    pca.save(f"{folder}/m.nc", overwrite=True)
    np.testing.assert_array_equal(load(f"{folder}/m.nc").components_, pca.components_)
    assert (rows(), entries(folder)) == (5, {"s[1].parquet", "m.nc"})


def test_a_file_of_the_input_is_not_replaced(tmp_path):
    np.save(path := tmp_path / "x.npy", VALUES)
    for source in (path, tmp_path / "*.npy"):
        with pytest.raises(OutputExistsError, match="input"):
            PCA(2).fit(VALUES).export(path, source, overwrite=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["s.zarr", "s.csv"])
def test_the_summary_counts_samples_with_too_few_values(tmp_path, command, name):
    PCA(2, missing="mean").fit(VALUES).save(tmp_path / "m.zarr")
    gappy = np.where((np.arange(60)[:, None] < 3) & (np.arange(6) > 0), np.nan, VALUES)
    source = write_array(tmp_path / "x.zarr", gappy, (5, 6))
    with small_blocks(240):
        done = command("transform", tmp_path / "m.zarr", source, path := tmp_path / name)
    assert "3 samples with too few values" in done.stdout, done.stderr
    scores = pd.read_csv(path)[PCS] if name == "s.csv" else xr.load_dataset(path).scores
    assert np.isnan(np.asarray(scores)[:3]).all()
    expected = svd_scores(VALUES, load(tmp_path / "m.zarr"))
    np.testing.assert_allclose(scores[3:], expected[3:], atol=1e-8)
