"""`months` and `time_mean`, against xarray's resampling."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

import pca_dist
from pca_dist import (
    PCA,
    ForEach,
    KernelPCA,
    Monitor,
    PCADistError,
    ProbabilisticPCA,
    SparsePCA,
)
from pca_dist.errors import DataError
from pca_dist.matrix import time_means
from pca_dist.matrix.blocks import read_whole
from tests.fields import assert_modes, field, fitted, winters
from tests.oracles import TOL, CountingStore, peak_bytes, write_field
from tests.updating import append_field, update

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

WINTERS = {"months": "DJF", "time_mean": "year"}


def means_of(data, **options):
    """The values that a fit would see, and their dates."""
    matrix = PCA(1, **options).prepare(data)
    return read_whole(matrix, "Reading").values, matrix.sample_coords.indexes["time"]


def assert_means(data, expected, **options):
    values, dates = means_of(data, **options)
    np.testing.assert_allclose(values, expected.values.reshape(len(values), -1), rtol=1e-13)
    return dates


def test_months_keeps_their_steps():
    data = field(freq="MS")
    pca = PCA(2, months=[12, 1, 2])
    assert_modes(fitted(pca, data), data.sel(time=data.time.dt.season == "DJF"))
    assert set(pca.transform(data).time.dt.month.values) == {12, 1, 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("freq", "calendar"),
    [("6h", "standard"), ("D", "noleap"), ("D", "360_day"), ("MS", "julian"), ("ME", "standard")],
)
def test_winters_are_labelled_by_their_last_year_in_any_calendar(freq, calendar):
    data = field("2000-01-01", "2004-01-01", freq, calendar).sel(time=slice("2003"))
    assert list(assert_means(data, winters(data), **WINTERS).year) == [2001, 2002, 2003]


@pytest.mark.parametrize(
    ("options", "rule", "kept", "first"),
    [
        ({"time_mean": "month"}, "MS", slice(1, -1), "2000-02-01"),
        ({"time_mean": "season"}, "QS-DEC", slice(1, -1), "2000-04-01"),
        ({"time_mean": "year"}, "YS", slice(1, -1), "2001-01-01"),
        ({"time_mean": "year", "months": "ONDJFMAMJJAS"}, "YS-OCT", slice(1, -1), "2001-01-01"),
        ({"time_mean": "year", "months": "JJA"}, "QS-DEC", slice(2, None, 4), "2000-06-01"),
        ({"time_mean": "season", "months": [1, 2, 12]}, "QS-DEC", slice(4, -1, 4), "2001-01-01"),
    ],
)
def test_the_periods_at_the_ends_of_the_record_are_left_out(options, rule, kept, first):
    data = field("2000-01-02", "2003-12-30")
    expected = data.astype(float).resample(time=rule).mean().isel(time=kept)
    assert assert_means(data, expected, **options)[0] == pd.Timestamp(first)


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(1, 400), st.integers(1, 6), st.booleans(), st.sampled_from(["MS", "YS"]))
def test_means_do_not_depend_on_the_chunks(days, rows, time_last, rule):
    data = field("2000-01-01", "2001-12-31")
    chunked = data.chunk(time=max(days, 9), lat=rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time_means, "BLOCK_BYTES", 2)
        assert_means(
            chunked.transpose(..., "time") if time_last else chunked,
            data.astype(float).resample(time=rule).mean(),
            time_mean="month" if rule == "MS" else "year",
        )


def test_a_period_that_lacks_a_date_is_left_out_and_counted(command, tmp_path):
    data = field()
    write_field(source := tmp_path / "x.zarr", data.drop_sel(time=["2003-01-17"]))
    done = command("fit", source, tmp_path / "r.zarr", "-k2", "--months=DJF", "--time-mean=year")
    assert "3 incomplete left out" in done.stdout
    assert_modes(xr.open_zarr(tmp_path / "r.zarr"), winters(data).drop_sel(time=["2002-12-01"]))


def test_what_a_record_never_has_does_not_make_a_period_incomplete():
    data = field()
    no_leap_day = data.sel(time=~((data.time.dt.month == 2) & (data.time.dt.day == 29)))
    weekdays = data.sel(time=data.time.dt.dayofweek < 5)
    only_winters = data.sel(time=data.time.dt.season == "DJF")
    for record in (no_leap_day, weekdays, only_winters):
        assert_means(record, winters(record), **WINTERS)
    assert_means(data[::-1], winters(data)[::-1], **WINTERS)


def test_a_mean_passes_over_a_few_gaps_and_not_over_many():
    data = field()
    data.loc["2001-01-05":"2001-01-09", 75, 0] = np.nan
    data.loc["2003-01"] = np.nan
    expected = winters(data)
    expected.loc["2002-12-01"] = np.nan
    assert_means(data, expected, **WINTERS)
    assert PCA(2, **WINTERS).fit(data).n_samples_ == 6


def test_time_bounds_date_a_mean_that_is_stamped_at_its_end():
    data = field(freq="MS", calendar="noleap")
    ends = data.indexes["time"].shift(1, "MS")
    stamped = data.assign_coords(time=("time", ends, {"bounds": "time_bnds"})).to_dataset()
    stamped["time_bnds"] = ("time", "ends"), np.column_stack([data.time, ends])
    assert_means(stamped, winters(data), **WINTERS)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda f: f.values, {"months": "DJF"}, "need dates"),
        (lambda f: f[:40], WINTERS, "no complete year"),
        (lambda f: f[100:200], {"months": "DJF"}, "No date"),
        (lambda f: f.roll(time=9, roll_coords=True), WINTERS, "not sorted"),
        (lambda f: xr.concat([f, f[-1:]], "time"), WINTERS, "repeat"),
        (lambda f: f[::366], {"time_mean": "season"}, "12 months apart"),
        (lambda f: f, {"time_mean": "season", "months": "JJAS"}, "not whole seasons"),
        (lambda f: f, {"time_mean": "month", "anomalies": "dayofyear"}, "no days"),
    ],
)
def test_what_has_no_meaning_is_refused(change, options, message):
    with pytest.raises(PCADistError, match=message):
        PCA(1, **options).fit(change(field()))


def test_each_member_of_an_ensemble_has_its_own_means():
    runs = xr.concat([field(seed=seed) for seed in range(3)], "member")
    pooled = fitted(PCA(2, sample_dims=["member", "time"], **WINTERS), runs)
    assert_modes(pooled, winters(runs).transpose("member", ...).values.reshape(21, -1))
    each = ForEach(PCA(2, **WINTERS), "member")
    scores = each.fit_transform(runs)
    for member in range(3):
        result = each.estimators_[member].to_dataset().assign(scores=scores[member])
        assert_modes(result, winters(runs[member]))
    np.testing.assert_allclose(each.transform(runs), scores, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("method", [PCA, SparsePCA, KernelPCA, ProbabilisticPCA])
def test_a_saved_model_of_any_method_averages_new_raw_data(method, tmp_path):
    data, later = field().isel(lon=[0, 2]), field("2010-01-01", "2011-12-31", seed=1)[..., [0, 2]]
    method(2, time_mean="month").fit(data).save(tmp_path / "m.zarr")
    means, later_means = (f.astype(float).resample(time="MS").mean() for f in (data, later))
    expected = method(2).fit(means).transform(later_means)
    xr.testing.assert_allclose(pca_dist.load(tmp_path / "m.zarr").transform(later), expected)
    assert xr.open_zarr(tmp_path / "m.zarr").attrs["format_version"] == 2


def test_means_that_are_restored_can_be_scored_again():
    pca = PCA(2, **WINTERS)
    scores = pca.fit_transform(field())
    xr.testing.assert_allclose(pca.transform(pca.inverse_transform(scores)), scores)


@pytest.mark.slow
def test_a_monitor_checks_means():
    data, later = field(end="2011-12-31"), field("2012-01-01", "2012-12-31", seed=1)
    means, later_means = (f.astype(float).resample(time="MS").mean() for f in (data, later))
    result = Monitor(PCA(3, time_mean="month")).fit(data).check(later)
    xr.testing.assert_allclose(result.q, Monitor(PCA(3)).fit(means).check(later_means).q)


def test_a_base_period_outside_the_selection_is_averaged_too():
    options = {"anomalies": "month", "base_period": "2000..2002", "select": {"time": "2004.."}}
    means = field().astype(float).resample(time="MS").mean()
    cycle = means.sel(time=slice("2000", "2002")).groupby("time.month").mean()
    expected = (means.groupby("time.month") - cycle).sel(time=slice("2004", None))
    assert_modes(fitted(PCA(2, time_mean="month", **options), field()), expected)


@pytest.mark.slow
@pytest.mark.parametrize("days", [30, 365])
def test_fit_and_scores_decode_each_needed_chunk_once_and_no_other(days, tmp_path, monkeypatch):
    monkeypatch.setattr(time_means, "BLOCK_BYTES", 2)
    data = field()
    store = CountingStore(write_field(tmp_path / "x.zarr", data, {"time": days, "lat": 3}))
    pca = PCA(2, select={"lat": "0..90"}, **WINTERS)
    assert pca.plan(store).passes == 1
    assert_modes(fitted(pca, store).compute(), winters(data)[:, :3])
    steps = data.time.sel(time=slice("2000-12", "2007-02"))
    needed = np.flatnonzero(data.time.isin(steps[steps.dt.season == "DJF"])) // days
    assert store.reads == {f"slp/c/{chunk}/0/0": 1 for chunk in needed}
    assert pca.passes_ == 1


@pytest.mark.slow
def test_memory_does_not_follow_the_length_of_a_period(tmp_path):
    values = np.random.default_rng(0).random((1096, 12_000), np.float32)
    data = xr.DataArray(values, {"time": pd.date_range("2000", periods=1096)}, ("time", "x"), "v")
    source, pca = write_field(tmp_path / "x.zarr", data, {"time": 8}), PCA(1, time_mean="year")
    pca.fit(data[:, :9]).set_params(memory_limit="12MiB")
    assert peak_bytes(lambda: pca.fit(source))[1] < 12 * 2**20
    assert_modes(pca.to_dataset(), data.astype(float).resample(time="YS").mean())


@pytest.mark.slow
@pytest.mark.parametrize("form", [lambda batch: batch, lambda batch: batch.chunk(time=50)])
def test_partial_fit_joins_a_period_that_lies_in_two_batches(form):
    data, pca = field(), PCA(2, **WINTERS)
    for _, year in data.groupby("time.year"):
        pca.partial_fit(form(batch := year.copy()))
        batch.values[:] = 0
    assert_modes(pca.to_dataset(), winters(data))


@pytest.mark.slow
def test_an_update_waits_for_a_season_and_counts_it_once(paths):
    (folder, source), data = paths, field(end="2011-12-31")
    write_field(source, data.sel(time=slice("2008-01-20")), {"time": 200})
    update(folder, source, {"n_components": 2} | WINTERS)
    append_field(source, data.sel(time=slice("2008-01-21", "2008-02-20")))
    assert update(folder, source).title.startswith("No new samples")
    # The dates of its last days come before their values do.
    append_field(source, data.sel(time=slice("2008-02-21", "2008-02-29")) * np.nan)
    assert update(folder, source).title.startswith("No new samples")
    stored = zarr.open_array(source / "slp", mode="r+")
    stored[-9:] = data.sel(time=slice("2008-02-21", "2008-02-29")).values
    assert update(folder, source).facts["added"] == "1 date"
    append_field(source, data.sel(time=slice("2008-03-01", None)))
    assert "refitted" not in update(folder, source).facts
    assert_modes(pca_dist.load(folder).to_dataset(), winters(data))
    stored = zarr.open_array(source / "slp", mode="r+")
    data[400] += 50
    stored[400] = data[400].values
    assert "revised" in update(folder, source).facts["revised"]
    assert_modes(pca_dist.load(folder).to_dataset(), winters(data))


def reopened(pca, path):
    if path.suffix == ".pickle":
        return pickle.loads(pickle.dumps(pca))
    pca.save(path)
    return pca_dist.load(path)


@pytest.mark.parametrize(
    ("name", "calendar"), [("m.zarr", "360_day"), ("m.nc", "standard"), ("m.pickle", "noleap")]
)
def test_an_unfinished_period_is_saved_with_the_model(tmp_path, name, calendar):
    data = field(end="2007-12-01", freq="MS", calendar=calendar)
    data[:73].to_netcdf(first := tmp_path / "first.nc")  # which ends in a January
    pca = PCA(2, **WINTERS).partial_fit(first)
    first.unlink()
    assert_modes(reopened(pca, tmp_path / name).partial_fit(data[73:]).to_dataset(), winters(data))


@pytest.mark.parametrize("name", ["m.zarr", "m.nc"])
def test_an_unfinished_period_keeps_its_bounds_and_covariates(tmp_path, name):
    data = field(freq="MS").astype(float)
    index = xr.DataArray(np.random.default_rng(1).normal(size=len(data)), {"time": data.time})
    starts = data.indexes["time"]
    ends = starts.shift(1)
    dataset = xr.Dataset({"u": data, "v": data[:, ::-1].drop_vars("lat") ** 2, "index": index})
    dataset["time_bnds"] = ("time", "side"), np.column_stack([starts, ends])
    dataset["run"] = "time", np.full(len(data), "first", object)
    dataset = dataset.assign_coords(time=("time", ends, {"bounds": "time_bnds"}))
    pca = PCA(2, variables=["u", "v"], regress_out="index", **WINTERS)
    pca = reopened(pca.partial_fit(dataset.isel(time=slice(73))), tmp_path / name)
    pca.partial_fit(dataset.isel(time=slice(73, None)))
    means = winters(data).values, winters(data[:, ::-1] ** 2).values
    values = np.hstack([mean.reshape(len(mean), -1) for mean in means])
    values = np.nan_to_num(values)
    design = np.column_stack([np.ones(len(values)), winters(index)])
    singular = np.linalg.svdvals(values - design @ np.linalg.lstsq(design, values)[0])
    np.testing.assert_allclose(pca.singular_values_, singular[:2], TOL)


def test_a_table_s_unfinished_period_is_saved_and_may_be_repeated_in_part(tmp_path):
    data = field().isel(lat=0)
    table = data.to_pandas().rename(columns=str).tz_localize("Asia/Tokyo")
    pca = reopened(PCA(2, **WINTERS).partial_fit(table[:"2005-01-20"]), tmp_path / "m.zarr")
    pca.partial_fit(table["2005-01-10":])
    singular = np.linalg.svdvals(winters(data) - winters(data).mean("time"))
    np.testing.assert_allclose(pca.singular_values_, singular[:2], TOL)


def test_partial_fit_takes_one_step_at_a_time():
    data = field(freq="MS")
    pca = PCA(2, **WINTERS).partial_fit(data[:72])
    for step in data[72:]:
        pca.partial_fit(step)
    assert_modes(pca.to_dataset(), winters(data))


def test_a_frame_of_scores_has_the_dates_of_the_means():
    table = field().isel(lat=0).to_pandas()
    scores = PCA(2, **WINTERS).set_output(transform="pandas").fit_transform(table)
    assert list(scores.index.year) == list(range(2001, 2008))


def test_a_table_is_averaged_with_its_covariates():
    data = field().isel(lat=0).astype(float)
    table = data.to_pandas().rename(columns=str)
    expected = table.resample("MS").mean()
    variances = PCA(2, time_mean="month").fit(table).explained_variance_
    np.testing.assert_allclose(variances, PCA(2).fit(expected).explained_variance_, rtol=TOL)
    indexed = data.assign_coords(soi=("time", table["0.0"].to_numpy()))
    labels = PCA(2, time_mean="month").prepare(indexed).sample_coords
    np.testing.assert_allclose(labels.soi, expected["0.0"])


@pytest.mark.slow
def test_a_cluster_forms_the_same_means(scheduler, tmp_path):
    from distributed import Client

    source = write_field(tmp_path / "x.zarr", field(), {"time": 100})
    with Client(scheduler):
        pca = PCA(2, **WINTERS).fit(source)
        assert_modes(
            pca.to_dataset().assign(scores=pca.transform(source).compute()), winters(field())
        )


@pytest.mark.parametrize(("freq", "calendar"), [("D", "standard"), ("MS", "360_day")])
def test_a_period_that_fit_left_unfinished_is_not_lost_in_silence(freq, calendar):
    data = field(freq=freq, calendar=calendar, end="2007-12-30")
    pca = PCA(2, **WINTERS).fit(data.sel(time=slice("2005-12")))
    with pytest.raises(DataError, match="begins within a period"):
        pca.partial_fit(data.sel(time=slice("2006", None)))
    pca.partial_fit(data.sel(time=slice("2005-12", None)))
    assert_modes(pca.to_dataset(), winters(data))
