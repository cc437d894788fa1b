"""Results in NetCDF: whole, after CF, and readable by CDO."""

import shutil
import subprocess

import numpy as np
import pytest
import xarray as xr

from pca_dist import PCA, ForEach, Monitor, load
from pca_dist.errors import OutputExistsError, StoreError
from pca_dist.estimators.methods import METHODS
from tests.oracles import assert_exact, climate_field, decaying, latent, small_blocks

pytestmark = pytest.mark.slow
needs_cdo = pytest.mark.skipif(not shutil.which("cdo"), reason="needs cdo")


def cdo(*arguments):
    done = subprocess.run(["cdo", "-s", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def layered(members=None):
    """Two variables, of which one has levels."""
    upper = xr.concat([climate_field(seed=n) for n in range(2)], "level").transpose("time", ...)
    upper = upper.assign_coords(level=("level", [850.0, 500.0], {"units": "hPa"}))
    data = xr.Dataset({"t": upper, "sst": climate_field(seed=3)})
    if members:
        parts = [data * (1 + n) for n in range(len(members))]
        return xr.concat(parts, "member").assign_coords(member=members)
    return data


def curvilinear():
    field = climate_field().rename(lat="y", lon="x")
    lat, lon = xr.broadcast(field.y / 2 + field.x / 50, field.x + field.y / 9)
    corners = xr.DataArray([-1, -1, 1, 1], dims="corner")
    coords = {
        "nav_lat": (("y", "x"), lat.data, {"units": "degrees_north", "bounds": "lat_corners"}),
        "nav_lon": (("y", "x"), lon.data, {"units": "degrees_east", "bounds": "lon_corners"}),
    }
    data = field.drop_vars(["y", "x"]).assign_coords(coords).to_dataset()
    return data.assign(
        lat_corners=(data.nav_lat + corners).variable,
        lon_corners=(data.nav_lon + corners.roll(corner=1)).variable,
    )


BOTH = {"variables": ["t", "sst"]}
FIELDS = {
    "plain": lambda: PCA(3, weights="coslat", anomalies="month").fit(climate_field()),
    "levels": lambda: PCA(3, anomalies="month", rotation="varimax", **BOTH).fit(layered()),
    "each member": lambda: ForEach(PCA(2, **BOTH), "member").fit(layered(["a", "b"])),
    "each level": lambda: ForEach(PCA(2, variables="t"), "level").fit(layered()),
    "scalar height": lambda: PCA(2).fit(
        climate_field().assign_coords(height=((), 2.0, {"standard_name": "height", "units": "m"}))
    ),
    "stations": lambda: PCA(2).fit(climate_field().stack(y=["lat", "lon"]).reset_index("y")),
    "curvilinear": lambda: PCA(2, variables="sst").fit(curvilinear()),
    "monitor": lambda: Monitor(PCA(2)).fit(climate_field()),
}


@pytest.mark.parametrize("case", FIELDS)
def test_a_result_is_whole_and_cdo_reads_every_map(tmp_path, case, monkeypatch):
    monkeypatch.setattr("pca_dist.store.long_labels.PIECE_LABELS", 100)  # so corners are long
    estimator, path = FIELDS[case](), tmp_path / "eofs.nc"
    estimator.save(path)
    loaded = load(path).to_datasets()
    assert loaded.keys() == estimator.to_datasets().keys()
    for name, group in estimator.to_datasets().items():
        xr.testing.assert_allclose(loaded[name], group)
    assert loaded[""].attrs.keys() == estimator.to_dataset().attrs.keys()
    if not shutil.which("cdo"):
        pytest.skip("needs cdo")
    cdo("copy", path, tmp_path / "copy.nc")
    with xr.open_dataset(path) as stored, xr.open_dataset(tmp_path / "copy.nc") as copy:
        maps = [n for n, v in stored.data_vars.items() if {"lat", "y"} & set(v.dims)]
        assert any(name.startswith("components") for name in maps)
        for name in (name for name in maps if "corners" not in name):
            np.testing.assert_array_equal(copy[name].squeeze(), stored[name])
    expected = {"curvilinear": ["curvilinear", "xbounds"], "stations": ["unstructured"]}
    assert all(word in cdo("griddes", path) for word in expected.get(case, ["lonlat"]))


ALONE = ["pca", "ppca", "factor-analysis", "sparse-pca", "robust-pca", "kernel-pca", "mixture-ppca"]


@pytest.mark.parametrize("method", ALONE)
def test_every_method_scores_alike_after_loading(tmp_path, method):
    values = latent(80, 8, 2)
    estimator = METHODS[method](2).fit(values)
    estimator.save(tmp_path / "m.nc")
    np.testing.assert_allclose(
        load(tmp_path / "m.nc").transform(values), estimator.transform(values)
    )


def test_the_commands_read_and_write_netcdf(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pca_dist.store.long_labels.PIECE_LABELS", 16)
    data = layered()
    data.to_netcdf("x.nc")
    with small_blocks(8192):
        for line in (
            "fit x.nc eofs.nc -k 2 --variable t",
            "transform eofs.nc x.nc scores.nc",
            "monitor eofs.nc x.nc check.nc",
            "info eofs.nc --json",
            "info check.nc --json",
            "report eofs.nc eofs.html",
            "export eofs.nc back.zarr",
            "export back.zarr again.nc",
        ):
            assert (done := command(*line.split())).returncode == 0, (line, done.stderr)
    expected = PCA(2).fit(data.t).transform(data.t)
    for name in ("eofs.nc", "scores.nc", "back.zarr", "again.nc"):
        with xr.open_dataset(name) as stored:
            xr.testing.assert_allclose(stored.scores, expected)


def test_a_model_takes_more_samples_after_loading(tmp_path):
    PCA(2).fit((values := decaying(60, 5))[:40]).save(tmp_path / "m.nc")
    assert_exact(load(tmp_path / "m.nc").partial_fit(values[40:]), values)


@needs_cdo
def test_units_bounds_and_the_grid_mapping_follow_the_source(tmp_path, command, data):
    source = data / "climate/ostia_monthly.nc"
    assert (
        command("fit", source, tmp_path / "m.zarr", "-k", 2, "--select", "time=2008..").returncode
        == 0
    )
    assert command("export", tmp_path / "m.zarr", tmp_path / "m.nc").returncode == 0
    with xr.open_dataset(tmp_path / "m.nc") as result, xr.open_dataset(source) as given:
        mapping = given[given.surface_temperature.grid_mapping]
        assert result[result.components.grid_mapping].attrs == mapping.attrs
        np.testing.assert_array_equal(
            result[result.time.bounds], given.time_bnds.sel(time=result.time)
        )
        units = [result[n].units for n in ("mean", "scores", "explained_variance", "components")]
        assert units == ["K", "K", "(K)^2", "1"]
        assert result.Conventions.startswith("CF-")
        assert "_FillValue" not in result.latitude.encoding
        for variable in result.variables.values():
            assert variable.attrs.get("bounds", "time") in result.variables
    assert "Warning" not in cdo("infon", tmp_path / "m.nc")


def test_bounds_follow_a_selection_and_a_saved_model(tmp_path, data):
    source, box = data / "climate/sst_ndjfm_anom.nc", {"latitude": slice(0, 40)}
    PCA(2, select=box, standardize=True).fit(source).save(tmp_path / "m.zarr")
    load(tmp_path / "m.zarr").save(tmp_path / "m.nc")
    with xr.open_dataset(tmp_path / "m.nc") as result, xr.open_dataset(source) as given:
        np.testing.assert_array_equal(
            result[result.latitude.bounds], given.sel(box).bounds_latitude
        )
        assert "units" not in result.explained_variance.attrs


@pytest.mark.parametrize("name", ["m/z", "% cover", "cell type", "summary"])
def test_any_name_survives(tmp_path, name):
    data = xr.DataArray(decaying(20, 4), {name: list("abcé")}, ("time", name))
    PCA(2).fit(data).save(tmp_path / "m.nc")
    assert list(load(tmp_path / "m.nc").to_dataset()[name]) == list("abcé")


def test_a_zarr_result_of_the_first_release_loads_under_any_name_and_can_be_replaced(tmp_path):
    PCA(2).fit(values := decaying(20, 4)).save(tmp_path / "m.zarr")
    path = (tmp_path / "m.zarr").rename(tmp_path / "eofs.nc")
    assert load(path).n_components_ == 2
    with pytest.raises(OutputExistsError, match="--overwrite"):
        PCA(3).fit(values).save(path)
    PCA(3).fit(values).save(path, overwrite=True)
    assert (load(path).n_components_, path.is_file(), list(tmp_path.iterdir())) == (3, True, [path])


def test_other_netcdf_is_never_replaced_and_damage_is_found(tmp_path):
    pca, path = PCA(2).fit(decaying(20, 400)), tmp_path / "x.nc"
    climate_field().to_netcdf(path)
    with pytest.raises(OutputExistsError, match="never overwritten"):
        pca.save(path, overwrite=True)
    with pytest.raises(StoreError, match="not a whole"):
        load(path)
    pca.save(path := tmp_path / "m.nc")
    whole = path.read_bytes()
    for damaged in (whole[:-4000], whole.replace(pca.components_[0, :2].tobytes(), bytes(16))):
        path.write_bytes(damaged)
        with pytest.raises(StoreError, match=r"m\.nc"):
            load(path)
