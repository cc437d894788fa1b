"""Saving, loading and publishing."""

import json
import os
import shutil
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import xarray as xr

from pca_dist import PCA, PCADistError, load
from pca_dist.store import publishing, results
from pca_dist.store.formats import zarr_result
from pca_dist.variables import OUTPUTS
from tests.oracles import assert_exact, climate_field, decaying, write_field


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def saved(tmp_path):
    PCA(2).fit(climate_field()).save(tmp_path / "m.zarr")
    return tmp_path / "m.zarr"


@pytest.mark.slow
def test_a_result_is_plain_zarr_and_loads_as_it_was(tmp_path, solver):
    field = climate_field()
    pca = PCA(3, solver=solver, weights="coslat", anomalies="month", whiten=True).fit(field)
    pca.save(tmp_path / "m.zarr")
    plain, loaded = xr.open_zarr(tmp_path / "m.zarr"), load(tmp_path / "m.zarr")
    xr.testing.assert_equal(plain, pca.to_dataset())
    xr.testing.assert_identical(loaded.to_dataset(), pca.to_dataset())
    xr.testing.assert_identical(loaded.transform(field), pca.transform(field))
    assert loaded.get_params() == pca.get_params()
    assert all(plain[name].description == OUTPUTS[name].description for name in plain.data_vars)
    assert list(plain.mode) == [1, 2, 3]


def test_a_loaded_model_takes_more_samples(tmp_path):
    field = climate_field(200)
    PCA(3).fit(field[:150]).save(tmp_path / "m.zarr")
    assert_exact(load(tmp_path / "m.zarr").partial_fit(field[150:]), field)


@pytest.mark.parametrize("damage", ["flip", "delete chunk", "delete array", "delete root"])
def test_damage_is_found(saved, damage):
    chunk = saved / "components/c/0/0/0"
    if damage == "flip":
        content = bytearray(chunk.read_bytes())
        content[len(content) // 2] ^= 1
        chunk.write_bytes(content)
    elif damage == "delete array":
        shutil.rmtree(saved / "mean")
    else:
        (chunk if damage == "delete chunk" else saved / "zarr.json").unlink()
    with pytest.raises(PCADistError, match=r"m\.zarr"):
        load(saved)


def test_a_newer_format_is_refused(saved):
    root = json.loads((saved / "zarr.json").read_text())
    root["attributes"]["format_version"] = 3
    (saved / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(PCADistError, match="Upgrade"):
        load(saved)


@pytest.mark.parametrize(
    ("attrs", "version"), [({}, 1), ({"format_version": 1}, 1), ({"format_version": 2}, 2)]
)
def test_a_result_keeps_the_format_version_of_its_dataset(tmp_path, attrs, version):
    draft = str(tmp_path / "m.zarr")
    zarr_result.write_draft(draft, {"": xr.Dataset({"mean": ("x", [1.0, 2.0])}, attrs=attrs)}, None)
    with pytest.raises(PCADistError, match="not a whole"):
        results.read_model(draft)
    zarr_result.seal(draft)
    assert xr.open_zarr(draft).format_version == version
    assert results.read_model(draft)[""].format_version == version


def test_overwriting_must_be_asked_for(saved):
    pca = PCA(3).fit(climate_field())
    with pytest.raises(FileExistsError, match="--overwrite"):
        pca.save(saved)
    pca.save(saved, overwrite=True)
    assert load(saved).n_components_ == 3
    assert os.listdir(saved.parent) == ["m.zarr"]


@pytest.mark.parametrize("failing", [{1}, {2}, {2, 3}])
@pytest.mark.slow
def test_a_failed_overwrite_keeps_the_old_result(saved, monkeypatch, failing):
    """The third move is the one that would put the old result back, as a killed run never does."""
    pca, move, calls = PCA(3).fit(climate_field()), publishing._move, []

    def faulty(source, target):
        calls.append(source)
        if len(calls) in failing:
            raise OSError(28, "No space left on device")
        move(source, target)

    monkeypatch.setattr(publishing, "_move", faulty)
    with pytest.raises(PCADistError, match="No space"):
        pca.save(saved, overwrite=True)
    assert load(saved).n_components_ == 2
    with pytest.raises(FileExistsError):
        pca.save(saved)
    pca.save(saved, overwrite=True)
    assert load(saved).n_components_ == 3
    assert os.listdir(saved.parent) == ["m.zarr"]


@pytest.mark.parametrize(
    "output",
    ["x.zarr", "x.zarr/inner", ".", "link/inner", "other.zarr", "notes", "notes/a.txt", "m.zarr"],
)
def test_foreign_outputs_are_refused_even_with_overwrite(tmp_path, saved, command, output):
    for name in ("x.zarr", "other.zarr"):
        write_field(tmp_path / name, climate_field())
    (tmp_path / "link").symlink_to(tmp_path / "x.zarr")
    (tmp_path / "notes").mkdir()
    for folder in (tmp_path / "notes", saved):
        (folder / "a.txt").write_text("mine")
    before = contents(tmp_path)
    done = command("fit", tmp_path / "x.zarr", tmp_path / output, "-k", 2, "--overwrite")
    assert done.returncode == 2
    assert "The output" in done.stderr
    assert contents(tmp_path) == before


def test_editing_the_dataset_leaves_the_model_alone():
    pca = PCA(2).fit(climate_field().fillna(0))
    before = pca.components_.copy()
    pca.to_dataset().components[:] = 0
    np.testing.assert_array_equal(pca.components_, before)


def test_an_output_beside_an_array_is_still_inside_its_store(tmp_path, command):
    source = write_field(tmp_path / "x.zarr", climate_field())
    assert "inside the input" in command("fit", source / "sst", source / "pca").stderr


def test_saving_a_model_never_drops_stored_scores(tmp_path, command):
    command("fit", write_field(tmp_path / "x.zarr", climate_field()), tmp_path / "m.zarr", "-k", 2)
    with pytest.raises(FileExistsError, match="scores"):
        load(tmp_path / "m.zarr").save(tmp_path / "m.zarr", overwrite=True)


def test_variables_that_are_plain_series_survive_saving(tmp_path):
    values = climate_field().values[:, 0, :3]
    series = xr.Dataset({name: ("time", values[:, i]) for i, name in enumerate("abc")})
    PCA(2, variables=list("abc")).fit(series).save(tmp_path / "m.zarr")
    assert_exact(load(tmp_path / "m.zarr"), values)


@pytest.mark.parametrize(
    "name", ["m/z", "a\\b", "..", "cell type", "summary", "zarr.json", "Mean", "chr1:5?", "aux"]
)
@pytest.mark.slow
def test_any_name_and_its_labels_survive_saving(tmp_path, name):
    values, labels = decaying(30, 8), np.char.encode(["é", "b", "c", "d"])
    data = xr.Dataset(
        {name + "!": (("time", name), values[:, :4]), "v": (("time", "m_z"), values[:, 4:])},
        {name: labels, f"of {name}": ("m_z", np.arange(4.0))},
    )
    pca = PCA(2, variables=list(data)).fit(data)
    pca.save(tmp_path / "m.zarr")
    loaded = load(tmp_path / "m.zarr")
    expected = pca.to_dataset().assign_coords({name: ["é", "b", "c", "d"]})
    xr.testing.assert_allclose(loaded.to_dataset(), expected)
    xr.testing.assert_allclose(
        loaded.transform(data.isel({name: [3, 1, 0, 2]})), pca.transform(data)
    )
    plain = xr.open_zarr(tmp_path / "m.zarr")
    assert len(plain.coords) == len(expected.coords)
    for stored in os.listdir(tmp_path / "m.zarr"):  # as Windows, exFAT and SMB need it
        assert not PureWindowsPath(stored).is_reserved()
        assert stored.rstrip(". ") == stored
        assert not set(stored) & set('<>:"|?*')
    assert len({str(own).lower() for own in plain.variables}) == len(expected.variables)
