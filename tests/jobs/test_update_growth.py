"""An update waits for what is not yet written, and refuses a source that has lost samples."""

import shutil

import numpy as np
import pytest
import xarray as xr
import zarr

from pca_dist import PCA, PCADistError, PCADistWarning, load
from tests.oracles import (
    assert_exact,
    climate_field,
    decaying,
    write_array,
    write_field,
)
from tests.updating import K3, append, append_field, update

CHANGES = {
    "has 20 written steps": lambda f: f[:20],
    "other labels": lambda f: f[[0, 2, 1, *range(3, 48)]],
    "another order": lambda f: f.isel(lat=slice(None, None, -1)),
    "'lon'": lambda f: f.isel(lon=slice(1, None)),
}


@pytest.mark.parametrize("message", CHANGES)
@pytest.mark.slow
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
@pytest.mark.slow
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


@pytest.mark.slow
def test_a_skipped_sample_that_arrives_late_is_taken_in_and_a_lost_one_refused(paths):
    (folder, source), values = paths, decaying(60, 8)
    array = zarr.create_array(source, shape=(60, 8), chunks=(10, 8), dtype="f8", fill_value=np.nan)
    array[:30] = values[:30]
    update(folder, source, K3)
    array[40:] = values[40:]
    with pytest.warns(PCADistWarning, match="30 to 39"):
        assert update(folder, source).facts["unwritten"] == "samples 30 to 39"
    array[30:40] = values[30:40]
    update(folder, source)
    assert_exact(load(folder), values)
    (source / "c/1/0").unlink()
    with pytest.warns(PCADistWarning), pytest.raises(PCADistError, match="lacks 10"):
        update(folder, source)


@pytest.mark.slow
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
@pytest.mark.slow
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


@pytest.mark.slow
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
@pytest.mark.slow
def test_a_missing_day_is_passed_and_its_backfill_taken_in(paths, day):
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
    assert f" {day} (counted" in update(folder, source).facts["revised"]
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


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_bad_value_is_reported_at_its_place_in_the_source(paths, value):
    (folder, source), values = paths, decaying(220, 6)
    values[205, 2] = value
    update(folder, write_array(source, values[:200], (50, 6)), K3)
    append(source, values[200:])
    with pytest.raises(PCADistError, match=r" 205, \w+ 2\."):
        update(folder, source)
