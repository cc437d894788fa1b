"""The labels of many samples are written in pieces, and a model is read without them."""

import shutil
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pca_dist import load
from pca_dist.matrix.resources import Resources
from pca_dist.store import results
from pca_dist.store.formats import zarr_result
from tests.oracles import assert_exact, climate_field, write_field

DAYS = pd.date_range("1969-12-01", periods=50)
LABELS = {
    "days": DAYS,
    "one late nanosecond": DAYS.as_unit("ns") + pd.to_timedelta(np.arange(50) // 49, "ns"),
    "a missing date": DAYS.where(np.arange(50) % 20 != 0),
    "360 days": xr.date_range("0001", periods=50, freq="7h", calendar="360_day", use_cftime=True),
    "durations": pd.to_timedelta(np.arange(50) * 90, "min"),
    "text": [f"cell é{'x' * n}" for n in range(50)],
    "categories": pd.CategoricalIndex(list("ab") * 25),
    "floats": np.linspace(0, 1, 50),
    "flags": np.arange(50) > 30,
}


def write(location, dataset):
    zarr_result.write_draft(str(location), {"": dataset}, Resources.detect(None, local=True))
    zarr_result.seal(str(location))
    return location


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.slow
def test_labels_that_are_written_in_pieces_come_back_as_they_were(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("pca_dist.store.long_labels.PIECE_LABELS", 16)
    labels = LABELS[kind]
    coords = {
        "sample": labels,
        "a b": ("sample", labels[::-1], {"long_name": "reversed"}),
        "grid": (("sample", "run"), np.arange(150).reshape(50, 3)),
    }
    dataset = xr.Dataset({"q": (("sample", "run"), da.ones((50, 3), chunks=20))}, coords)
    location = write(tmp_path / "r.zarr", dataset)
    assert len(list((location / "sample/c").iterdir())) == 4
    stored = results.read_result(location)[""]
    assert set(stored.coords) == set(coords)
    assert stored["a b"].long_name == "reversed"
    for name in dataset.variables:
        np.testing.assert_array_equal(stored[name], np.asarray(dataset[name]))
    np.testing.assert_array_equal(xr.open_zarr(location)["sample"], np.asarray(labels))


def test_a_long_multi_index_is_restored_or_left_unread(tmp_path, monkeypatch):
    monkeypatch.setattr("pca_dist.store.long_labels.PIECE_LABELS", 16)
    values = xr.DataArray(np.arange(100.0).reshape(50, 2), {"day": DAYS, "run": ["a", "b"]})
    dataset = values.stack(sample=["day", "run"]).to_dataset(name="q")
    location = write(tmp_path / "r.zarr", dataset)
    xr.testing.assert_equal(results.read_result(location)[""], dataset)
    assert not results.read_model(location)[""].variables


@pytest.mark.slow
def test_writing_and_reading_a_model_copy_no_sample_labels(tmp_path):
    times = pd.date_range("2000", periods=8_000_000, freq="s")
    q = da.zeros(len(times), chunks=2**18, dtype="f4")
    dataset = xr.Dataset({"q": ("time", q), "mean": ("x", [1.0, 2.0])}, {"time": times})
    tracemalloc.start()
    try:
        model = results.read_model(write(tmp_path / "r.zarr", dataset))[""]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert list(model.variables) == ["mean"]
    assert peak < times.nbytes / 2
    assert xr.open_zarr(tmp_path / "r.zarr").indexes["time"].equals(times)


def test_a_model_opens_without_touching_the_labels_of_its_samples(tmp_path, command):
    field = climate_field()
    field = field.assign_coords(batch=("time", np.arange(len(field)) // 7))
    source, result = write_field(tmp_path / "x.zarr", field), tmp_path / "m.zarr"
    assert command("fit", source, result, "-k", 3).returncode == 0
    for name in ("time", "batch", "scores"):
        shutil.rmtree(result / name / "c")
    assert_exact(load(result), field)
    assert command("info", result).returncode == 0
    assert command("transform", result, source, tmp_path / "s.zarr").returncode == 0
