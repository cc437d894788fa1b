"""Base periods and calendars, against xarray's own climatologies."""

import numpy as np
import pytest
import xarray as xr

from pca_dist import PCA, ProbabilisticPCA, RobustPCA, load
from pca_dist.errors import DataError, ParameterError
from tests.oracles import assert_exact, climate_field, small_blocks, write_field
from tests.updating import update

FIELD = climate_field(144) + np.linspace(0, 3, 144)[:, None, None]
LATE = {"anomalies": "month", "base_period": "2000..2004", "select": {"time": "2006.."}}


def anomalies(field, base):
    return field.groupby("time.month") - FIELD.sel(time=slice(*base)).groupby("time.month").mean()


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("start", ["2003", "2006"])
@pytest.mark.parametrize("chunks", [{"time": 10}, {"lon": 2}])
@pytest.mark.slow
def test_a_base_period_reaches_beyond_the_selection(tmp_path, solver, start, center, chunks):
    pca = PCA(3, solver=solver, center=center, **LATE | {"select": {"time": f"{start}.."}})
    with small_blocks(2**12):
        pca.fit(write_field(tmp_path / "x.zarr", FIELD, chunks))
    expected = anomalies(FIELD.sel(time=slice(start, None)), ("2000", "2004"))
    assert_exact(pca, expected, center=center)
    scores = pca.transform(FIELD.sel(time=slice(start, None)))
    np.testing.assert_allclose(
        (scores**2).sum("time") / (len(scores) - 1), pca.explained_variance_, 1e-5
    )


@pytest.mark.parametrize("method", [ProbabilisticPCA, RobustPCA])
def test_the_relatives_take_the_same_base_period(method):
    cycle = method(2, **LATE).fit(FIELD).to_dataset().seasonal_cycle
    expected = FIELD.sel(time=slice("2000", "2004")).groupby("time.month").mean()
    np.testing.assert_allclose(cycle - cycle[0], expected - expected[0], atol=1e-9)


def test_batches_keep_a_base_period_outside_the_selection(tmp_path):
    PCA(3, **LATE).partial_fit(FIELD[:100]).save(tmp_path / "m.zarr")
    pca = load(tmp_path / "m.zarr").partial_fit(FIELD[100:])
    assert_exact(pca, anomalies(FIELD.sel(time=slice("2006", None)), ("2000", "2004")))


def test_an_update_refuses_a_base_period_that_it_would_not_watch(paths):
    with pytest.raises(ParameterError, match="Widen select"):
        update(paths[0], write_field(paths[1], FIELD), {"n_components": 3} | LATE)


def test_a_filter_that_is_not_on_dates_holds_for_the_base_period_too():
    field = FIELD.assign_coords(good=("time", np.arange(144) != 14)).copy()
    field[14] -= 9999
    pca = PCA(3, **LATE | {"select": {"time": "2006..", "good": True}}).fit(field)
    base = field[field.good].sel(time=slice("2000", "2004")).groupby("time.month").mean()
    assert_exact(pca, field.sel(time=slice("2006", None)).groupby("time.month") - base)


def test_a_base_period_may_be_one_year_outside_the_selection():
    pca = PCA(3, **LATE | {"base_period": "2001"}).fit(FIELD)
    assert_exact(pca, anomalies(FIELD.sel(time=slice("2006", None)), ("2001", "2001")))


def test_a_base_period_that_ends_in_a_hole_of_the_record_is_refused():
    with pytest.raises(DataError, match="ends before"):
        PCA(3, anomalies="month", base_period="2000..2008").fit(FIELD[np.r_[:12, 120:144]])


@pytest.mark.parametrize(
    ("period", "cause"), [("1991..2010", "begins after"), ("2005..2020", "ends before")]
)
def test_a_base_period_that_the_data_does_not_cover_is_refused(period, cause):
    with pytest.raises(DataError, match=f"{cause} .* {period}"):
        PCA(2, anomalies="month", base_period=period).fit(FIELD)


@pytest.mark.parametrize(
    ("blank", "cause"), [(np.s_[:48], "begins after"), (np.s_[55:], "ends before")]
)
@pytest.mark.parametrize("options", [{}, {"anomalies": "month"}, {"select": {"time": "2003.."}}])
def test_samples_without_values_do_not_cover_a_base_period(blank, cause, options):
    field = FIELD.copy()
    field[blank] = np.nan
    for fit in (PCA.fit, PCA.partial_fit):
        with pytest.raises(DataError, match=f"{cause} .* 2000..2004"):
            fit(PCA(2, base_period="2000..2004", **options), field).transform(field)


def test_a_base_period_may_start_in_a_short_hole():
    field = FIELD.where(FIELD.time != FIELD.time[12])
    pca = PCA(3, anomalies="month", base_period="2001..2004").fit(field)
    base = field.sel(time=slice("2001", "2004")).groupby("time.month").mean()
    assert_exact(pca, field.groupby("time.month") - base)


@pytest.mark.parametrize("start", ["2000", "2003", "2006"])
@pytest.mark.parametrize("years", [12, 7])
def test_a_base_period_alone_gives_the_mean(solver, start, years):
    field, base = FIELD[: 12 * years], FIELD.sel(time=slice("2001", "2004")).mean("time")
    with small_blocks(2**13):
        pca = PCA(3, solver=solver, base_period="2001..2004", select={"time": f"{start}.."}).fit(
            field
        )
    assert_exact(pca, field.sel(time=slice(start, None)) - base, center=False)
    np.testing.assert_allclose(pca.mean_, base.values.ravel())


def test_batches_may_cover_the_base_period_only_together():
    pca = PCA(3, anomalies="month", base_period="2000..2009").partial_fit(FIELD[:60])
    with pytest.raises(DataError, match="ends before"):
        pca.transform(FIELD)
    assert_exact(pca.partial_fit(FIELD[60:]), anomalies(FIELD, ("2000", "2009")))


def seasonal(calendar, seed):
    time = xr.date_range("2001-01-01", "2006-12-30", calendar=calendar, use_cftime=True)
    time = xr.DataArray(time, dims="time")
    phase = 2 * np.pi * (time.dt.dayofyear - 0.5) / time.dt.days_in_year
    noise = 0.01 * np.random.default_rng(seed).standard_normal((len(time), 3))
    return xr.DataArray(10 * np.sin(phase.values)[:, None] + noise, {"time": time}, ("time", "x"))


@pytest.mark.parametrize("calendars", [("standard", "360_day"), ("360_day", "noleap")])
def test_days_of_another_calendar_meet_the_same_time_of_year(tmp_path, calendars):
    PCA(1, anomalies="dayofyear").fit(seasonal(calendars[0], 0)).save(tmp_path / "m.zarr")
    new = seasonal(calendars[1], 1)
    error = load(tmp_path / "m.zarr").score_dataset(new)
    # The cycle moves by 0.17 in a day. By raw day number, December would be five days off.
    assert float(np.abs(error.scores).max()) < 0.2 * np.sqrt(3)


def stamped_at_ends(field):
    """As CESM writes monthly means: January's is stamped 1 February."""
    starts = field.indexes["time"].to_period("M").to_timestamp()
    ends = starts.shift(1, "MS")
    dataset = field.assign_coords(time=("time", ends, {"bounds": "time_bnds"}))
    return dataset.to_dataset().assign_coords(time_bnds=(("time", "nv"), np.c_[starts, ends]))


def test_time_bounds_give_a_step_its_month(tmp_path):
    options = {"anomalies": "month", "base_period": "2000..2004"}
    plain, late = PCA(3, **options).fit(FIELD), stamped_at_ends(FIELD)
    expected = plain.transform(FIELD).values
    np.testing.assert_allclose(plain.transform(late), expected, atol=1e-9)
    PCA(3, **options).fit(late).save(tmp_path / "late.zarr")
    np.testing.assert_allclose(load(tmp_path / "late.zarr").transform(FIELD), expected, atol=1e-9)
    assert xr.open_zarr(tmp_path / "late.zarr").format_version == 2


def test_a_model_of_the_first_release_goes_on_by_time_stamps():
    late = stamped_at_ends(FIELD)
    stamps_alone = late.sst[:132]
    groups = PCA(3, anomalies="month").fit(stamps_alone).to_datasets()
    del groups[""].attrs["dated_by"]
    pca = PCA.from_datasets(groups).partial_fit(late.isel(time=slice(132, None)))
    assert_exact(pca, late.sst.groupby("time.month") - late.sst.groupby("time.month").mean())
    np.testing.assert_allclose(pca.transform(late), pca.transform(late.sst), atol=1e-9)
    assert "dated_by" not in pca.to_dataset().attrs
