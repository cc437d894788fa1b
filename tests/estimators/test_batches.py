"""`partial_fit` equals one fit, however the samples arrive."""

import numpy as np
import pytest
import xarray as xr

from pca_dist import PCA
from pca_dist.errors import DataError, ParameterError
from tests.oracles import assert_exact, climate_field, decaying, write_field

VALUES = decaying(90, 8)


def test_a_filter_on_samples_applies_to_every_batch():
    field = climate_field(96).assign_coords(good=("time", np.arange(96) % 3 > 0))
    pca = PCA(3, select={"good": True, "time": "2001..2006", "lat": "-30..90"})
    for start in range(0, 96, 12):
        pca.partial_fit(field[start : start + 12])
    assert_exact(pca, field[field.good].sel(time=slice("2001", "2006"), lat=slice(-30, 90)))


def test_a_batch_may_lack_some_or_all_of_the_selected_labels():
    field = climate_field(48)
    field = field.assign_coords(season=field.time.dt.season)
    pca = PCA(3, select={"season": ["DJF", "JJA", "SON"]})
    for part in np.split(np.arange(2, 48), [3, 6, 13, 15]):
        pca.partial_fit(field[part])
    assert_exact(pca, field[2:][field.season[2:] != "MAM"])


@pytest.mark.parametrize("first", [1, 2])
def test_the_first_batch_may_be_smaller_than_k(first):
    pca = PCA(4).partial_fit(VALUES[:first])
    with pytest.raises((DataError, ParameterError), match=f"{first} sample"):
        pca.transform(VALUES)
    assert_exact(pca.partial_fit(VALUES[first:]), VALUES)


@pytest.mark.parametrize("weightless", [0, 1, 2])
def test_a_batch_may_have_no_weight_at_all(weightless):
    pca, parts = PCA(3), np.split(VALUES, 3)
    for number, part in enumerate(parts):
        pca.partial_fit(part, sample_weight=np.full(30, float(number != weightless)))
    assert_exact(pca, np.vstack(parts[:weightless] + parts[weightless + 1 :]))


def test_a_fit_refuses_a_repeated_append(tmp_path):
    field = climate_field()
    source = write_field(tmp_path / "x.zarr", xr.concat([field, field[-6:]], "time"))
    with pytest.raises(DataError, match=r"2003-07-01.* twice.* 48 to 53"):
        PCA(2).fit(source)


def test_data_that_was_opened_with_other_parameters_is_refused():
    with pytest.raises(ParameterError, match="Pass the data itself"):
        PCA(2, standardize=True).fit(PCA(2).prepare(VALUES))


def test_steps_cannot_change_between_batches():
    counts = np.random.default_rng(0).poisson(3, (40, 6))
    pca = PCA(2).partial_fit(counts[:20]).set_params(steps="counts")
    with pytest.raises(ParameterError, match="steps cannot change"):
        pca.partial_fit(counts[20:])
