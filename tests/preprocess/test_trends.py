"""Trends and covariates, against least squares on the whole design in float64."""

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import scipy.sparse
import xarray as xr

from pca_dist import PCA, ForEach, Monitor, ProbabilisticPCA, load
from pca_dist.errors import DataError, ParameterError
from tests.methods import METHODS
from tests.oracles import (
    CountingStore,
    assert_exact,
    climate_field,
    counts,
    latent,
    small_blocks,
    write_field,
)
from tests.updating import update

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")  # of text labels

RNG = np.random.default_rng(0)
PLAIN = climate_field(96, 5, 6).assign_coords(
    enso=("time", 1e6 + RNG.standard_normal(96)),
    sensor=("time", np.repeat(["c", "a", "c", "b"], 24).astype(object)),
)
ALL = {"anomalies": "month", "detrend": 2, "regress_out": ["enso", "sensor"]}


def design(data, anomalies=None, detrend=0, regress_out=()):
    """The columns of the means, and then the regressors."""
    days = ((data.time - data.time[0]) / pd.Timedelta("1D")).values
    columns = [pd.get_dummies(data.time.dt.month.values) if anomalies else np.ones(len(days))]
    columns += [(days / np.ptp(days) - 0.5) ** power for power in range(1, detrend + 1)]
    for values in (data[name].values for name in regress_out):
        is_text = values.dtype.kind in "UO"
        columns.append(pd.get_dummies(values, drop_first=True) if is_text else values - values[0])
    return np.column_stack(columns).astype(float)


def residuals(data, weights=1.0, **options):
    values = data.values.reshape(len(data), -1).astype(float)
    columns, roots = design(data, **options), np.sqrt(np.broadcast_to(weights, len(data)))[:, None]
    return values - columns @ np.linalg.lstsq(columns * roots, np.nan_to_num(values) * roots)[0]


def with_effects(data, size=3.0, **options):
    columns = design(data, **options)
    slopes = np.random.default_rng(1).standard_normal((columns.shape[1], *data.shape[1:]))
    return data.copy(data=data.values + size * np.tensordot(columns, slopes, 1))


def assert_scores(pca, scores, expected):
    expected = np.nan_to_num(expected) @ np.nan_to_num(pca.components_).T
    np.testing.assert_allclose(np.reshape(np.asarray(scores), expected.shape), expected, atol=1e-6)


FIELD = with_effects(PLAIN, **ALL)


@pytest.mark.parametrize("chunks", [{"time": 7}, {"lon": 1}])
@pytest.mark.slow
def test_a_trend_far_above_the_signal_costs_no_digits(tmp_path, solver, chunks):
    field = with_effects(PLAIN, 1e5, **ALL).astype("f4")
    with small_blocks(2**12):
        pca = PCA(3, solver=solver, standardize=True, **ALL)
        pca.fit(write_field(tmp_path / "x.zarr", field, chunks))
    assert_exact(pca, residuals(field, **ALL), standardize=True)


@pytest.mark.parametrize("shape", [(40, 6), (12, 50)])
def test_detrending_agrees_with_scipy_and_its_slopes_with_xarray(shape):
    time = {"time": pd.date_range("2001-01-01", periods=shape[0], freq="D")}
    data = xr.DataArray(latent(*shape, 3) + np.arange(shape[0])[:, None], time, ("time", "x"))
    pca = PCA(3, detrend=True).fit(data)
    assert_exact(pca, scipy.signal.detrend(data.values, axis=0))
    per_year = data.polyfit("time", 1).polyfit_coefficients[0] * 365.2425 * 86400e9
    np.testing.assert_allclose(pca.to_dataset().regression_slopes.sel(regressor="time"), per_year)
    np.testing.assert_allclose(pca.mean_, data.mean("time"))


@pytest.mark.parametrize("time", [np.arange(96.0) ** 1.5, pd.to_timedelta(np.arange(96) ** 2, "s")])
def test_time_may_be_numbers_or_durations(time):
    field = PLAIN.assign_coords(time=time)
    steps = np.asarray(time / time[1], float)
    values = np.nan_to_num(field.values.reshape(96, -1))
    assert_exact(
        PCA(3, detrend=1).fit(field.fillna(0)),
        values - np.vander(steps, 2) @ np.polyfit(steps, values, 1),
    )


@pytest.mark.slow
def test_the_regressors_add_no_read(tmp_path):
    store = CountingStore(write_field(tmp_path / "x.zarr", FIELD, {"time": 7}))
    with small_blocks(2**12):
        pca = PCA(3, solver="gram", weights="coslat", standardize=True, **ALL).fit(store)
    assert pca.passes_ == 1
    assert set(store.reads.values()) == {1}


def test_a_saved_model_prepares_new_data_and_restores_it(tmp_path):
    PCA(**ALL).fit(FIELD[:84]).save(tmp_path / "m.zarr")
    pca, columns = load(tmp_path / "m.zarr"), design(FIELD, **ALL)
    values = FIELD.values.reshape(96, -1)
    expected = values - columns @ np.linalg.lstsq(columns[:84], np.nan_to_num(values[:84]))[0]
    # As a variable beside the data, a covariate still reaches the scores.
    scores = pca.transform(FIELD[84:].reset_coords("enso"))
    assert_scores(pca, scores, expected[84:])
    np.testing.assert_allclose(pca.inverse_transform(scores), FIELD[84:])
    assert pca.to_dataset().attrs["format_version"] == 2


def test_batches_with_new_categories_equal_one_fit(tmp_path):
    PCA(3, **ALL).partial_fit(FIELD[:1]).partial_fit(FIELD[1:50]).save(tmp_path / "m.zarr")
    pca = load(tmp_path / "m.zarr").partial_fit(FIELD[50:80]).partial_fit(FIELD[80:])
    assert_exact(pca, residuals(FIELD, **ALL))
    assert_scores(pca, pca.transform(FIELD), residuals(FIELD, **ALL))
    with pytest.raises(ParameterError, match="detrend cannot change"):
        pca.set_params(detrend=1).partial_fit(FIELD)


@pytest.mark.slow
def test_an_update_equals_one_fit(paths):
    for stop in (60, 96):
        write_field(paths[1], FIELD[:stop], {"time": 12}, mode="w")
        update(paths[0], paths[1], {"n_components": 3} | ALL)
    assert_exact(load(paths[0]), residuals(FIELD, **ALL))


@pytest.mark.parametrize("width", [6, 2])
def test_a_sample_weight_counts_as_copies(solver, width):
    field, weights = FIELD[:: 1 if width == 2 else 5, :, :width], RNG.integers(0, 4, 96)
    weights, options = weights[: len(field)], {"detrend": 1, "regress_out": ["enso"]}
    with small_blocks():
        pca = PCA(2, solver=solver, **options).fit(field, sample_weight=weights)
    assert_exact(pca, residuals(field, weights, **options).repeat(weights, axis=0))


def test_an_ensemble_shares_one_trend():
    members = xr.concat([FIELD, with_effects(FIELD, detrend=1)], "member")
    pca = PCA(3, sample_dims=["member", "time"], **ALL).fit(members)
    assert_exact(pca, residuals(xr.concat(list(members), "time"), **ALL))


@pytest.mark.parametrize("features", [20, 150])
def test_sparse_data_has_its_covariates_removed(solver, features):
    anndata = pytest.importorskip("anndata")
    values = counts(96, features)
    cells = xr.DataArray(values, PLAIN.time.coords, ("time", "gene"))
    obs = pd.DataFrame({"sensor": pd.Categorical(PLAIN.sensor.values)}, list(map(str, range(96))))
    data = anndata.AnnData(scipy.sparse.csr_matrix(values), obs)
    with small_blocks():
        pca = PCA(3, solver=solver, regress_out="sensor").fit(data)
    expected = residuals(cells, regress_out=["sensor"])
    assert_exact(pca, expected)
    assert_scores(pca, pca.transform(data), expected)


@pytest.mark.parametrize("start", ["2000", "2004"])
@pytest.mark.parametrize("anomalies", [None, "month"])
def test_a_base_period_gives_the_means_of_the_detrended_data(tmp_path, start, anomalies):
    options = {"anomalies": anomalies, "detrend": 1}
    pca = PCA(3, base_period="2001..2002", select={"time": f"{start}.."}, center=False, **options)
    fitted, columns = (FIELD.time.dt.year >= int(start)).values, design(FIELD, **options)
    values = FIELD.values.reshape(96, -1)
    slope = np.linalg.lstsq(columns[fitted], np.nan_to_num(values[fitted]))[0][-1]
    values = (values - columns[:, -1:] * slope).reshape(8, 12, -1)
    expected = (values - values[1:3].mean(0 if anomalies else (0, 1))).reshape(96, -1)[fitted]
    assert_exact(pca.fit(FIELD), expected, center=False)
    pca = PCA(**pca.get_params()).partial_fit(FIELD[:72])
    pca.save(tmp_path / "m.zarr")
    pca = load(tmp_path / "m.zarr").partial_fit(FIELD[72:])
    assert_scores(pca, pca.transform(FIELD[fitted]), expected)


def test_the_regressors_take_degrees_of_freedom():
    field = climate_field(20)
    result = PCA(detrend=3).fit(field).to_dataset()
    assert (result.attrs["rank"], result.attrs["means"]) == (16, 4)
    assert np.count_nonzero(result.explained_variance) == 16


def test_a_removed_trend_is_no_persistence(solver):
    time = {"time": pd.date_range("2001-01-01", periods=400)}
    data = xr.DataArray(latent(400, 12, 2) + np.arange(400)[:, None], time, ("time", "x"))
    with small_blocks(2**13):
        result = PCA(2, solver=solver, detrend=1).fit(data).to_dataset()
    assert (result.effective_sample_size > 350).all()


@pytest.mark.parametrize("rule", ["cv", "parallel", "marchenko-pastur"])
def test_rules_count_the_modes_of_what_is_left(rule):
    data = xr.DataArray(latent(96, 20, 3), PLAIN.time.coords, ("time", "x"))
    options = {"detrend": 1, "regress_out": ["enso"]}
    assert PCA(rule, **options).fit(with_effects(data, 100, **options)).n_components_ == 3


def test_a_feature_that_is_all_trend_is_not_standardised_into_noise():
    field = FIELD.copy()
    field[:, 0, 0] = 1e3 * design(FIELD, detrend=1)[:, 1]
    expected = residuals(field, detrend=1)
    expected[:, 0] = 0
    assert_exact(PCA(3, detrend=1, standardize=True).fit(field), expected, standardize=True)


@pytest.mark.parametrize("name", ["ppca", "factor-analysis", "sparse-pca", "kernel-pca"])
@pytest.mark.slow
def test_a_relative_sees_only_the_residuals(name):
    data = xr.DataArray(latent(96, 8, 2), PLAIN.time.coords, ("time", "x"))
    data = with_effects(data, 100, **ALL)
    expected = METHODS[name](2).fit_transform(residuals(data, **ALL))
    np.testing.assert_allclose(METHODS[name](2, **ALL).fit_transform(data), expected, atol=1e-4)


def test_with_gaps_each_feature_is_fitted_on_its_own_samples():
    options = {"detrend": 1, "regress_out": ["sensor"]}
    whole = xr.DataArray(latent(96, 12, 2, noise=0.01), PLAIN.time.coords, ("time", "x"))
    whole = with_effects(whole, 1e4, **options)
    data = whole.where(np.random.default_rng(2).random(whole.shape) > 0.1)
    with small_blocks():
        model = ProbabilisticPCA(2, **options).fit(data)
    columns, seen = design(data, **options), data[:, 0].notnull().values
    slope = np.linalg.lstsq(columns[seen], data.values[seen, 0])[0][1] * 365.2425 / 2891
    np.testing.assert_allclose(model.to_dataset().regression_slopes[0, 0], slope, 1e-9)
    assert float(abs(model.impute(data) - whole).max()) < 1


@pytest.mark.slow
def test_a_monitor_is_not_alarmed_by_the_trend(tmp_path):
    time = {"time": pd.date_range("2001-01-01", periods=500)}
    data = xr.DataArray(latent(500, 8, 2) + np.arange(500)[:, None], time, ("time", "x"))
    data[450, 3] += 20
    Monitor(PCA(2, detrend=1)).fit(data[:400]).save(tmp_path / "m.zarr")
    check = load(tmp_path / "m.zarr").check(data[400:])
    assert check.anomaly[50]
    assert check.anomaly.sum() < 6
    assert check.top_feature[50, 0] == 3


def test_each_slice_has_its_own_regressors(tmp_path):
    other = with_effects(FIELD, **ALL).assign_coords(
        sensor=("time", np.tile(["z", "a", "a", "z", "a"], 20)[:96])
    )
    both = xr.concat([FIELD, other], "run", coords="different", compat="equals")
    ForEach(PCA(2, **ALL), "run").fit(both).save(tmp_path / "m.zarr")
    each = load(tmp_path / "m.zarr")
    scores = each.transform(both)
    for run, (pca, field) in enumerate(zip(each.estimators_.values(), (FIELD, other), strict=True)):
        assert_exact(pca, residuals(field, **ALL))
        assert_scores(pca, scores.isel(run=run), residuals(field, **ALL))


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (np.eye(5), {"detrend": 1}, "needs a time axis"),
        (FIELD[:3], {"detrend": 3}, "too few different times"),
        (FIELD[:3], {"detrend": 2}, "nothing is left"),
        (FIELD, {"regress_out": "nao"}, "needs 'nao' .* enso"),
        (FIELD, {"regress_out": "lat"}, "needs 'lat' for each sample"),
        (FIELD, {"regress_out": "time"}, "use detrend"),
        (FIELD.assign_coords(z=FIELD.enso.shift(time=1)), {"regress_out": "z"}, "1 missing"),
        (FIELD.assign_coords(z=("time", ["", *"a" * 95])), {"regress_out": "z"}, "1 missing"),
        (FIELD.assign_coords(z=0.1), {"regress_out": "z"}, "z is collinear"),
        (FIELD.assign_coords(z=3 * FIELD.enso), {"regress_out": "enso,z"}, "z is collinear"),
        (FIELD.assign_coords(z=FIELD.time.dt.month), ALL | {"regress_out": "z"}, "z is collinear"),
    ],
)
def test_a_design_without_meaning_is_refused(data, options, cause):
    with pytest.raises(DataError, match=cause):
        PCA(1, **options).fit(data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (FIELD.drop_vars("enso"), "needs 'enso'"),
        (FIELD.assign_coords(enso=FIELD.sensor), "numbers are needed"),
        (FIELD.assign_coords(sensor=("time", ["d"] * 96)), "no sample with sensor='d'"),
        (FIELD.assign_coords(time=np.arange(96)), "time in plain numbers"),
    ],
)
def test_new_data_must_have_the_same_regressors(data, cause):
    with pytest.raises(DataError, match=cause):
        PCA(1, detrend=1, regress_out=["enso", "sensor"]).fit(FIELD).transform(data)
