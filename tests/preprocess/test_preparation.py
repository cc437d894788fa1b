"""Normalising, choosing features, gaps and clipping, against the same done by hand."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import pca_dist
from pca_dist import PCA, ForEach, Monitor, load
from pca_dist.errors import DataError, ParameterError
from tests.oracles import small_blocks, write_array, write_field
from tests.updating import append_field, update

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")

RECIPE = {"top_features": 12, "max_missing": 0.3, "missing": "mean", "standardize": True, "clip": 2}


def readings(samples=120, features=20, gaps=0.03, seed=0):
    """Three signals and noise, with gaps, a dead column and one that is mostly gaps."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(samples, 3)) * [3, 2, 1] @ rng.normal(size=(3, features))
    values = values + 0.3 * rng.normal(size=values.shape) + rng.uniform(5, 9, features)
    if gaps:
        values[rng.random(values.shape) < gaps] = np.nan
        values[:, 4] = np.nan
        values[:, 7] *= np.where(np.arange(samples) % 2, np.nan, 5)
    return values


def labelled(values):
    coords = {"time": np.arange(len(values)), "sensor": [f"s{n}" for n in range(values.shape[1])]}
    return xr.DataArray(values, coords, ("time", "sensor"), "reading")


def by_hand(values, first=None, **recipe):
    """The prepared matrix with its gaps filled, the same with its gaps, and the kept columns. What
    is learned comes from the `first` rows."""
    table = pd.DataFrame(values)
    if recipe.get("normalize"):
        table = table.div(np.sqrt((table**2).sum(axis=1)), axis=0)
    table = table.dropna(axis=1, how="all")
    if recipe.get("top_features"):
        table = table[sorted(table[:first].var().nlargest(recipe["top_features"]).index)]
    if recipe.get("max_missing"):
        table = table.loc[:, table[:first].isna().mean() <= recipe["max_missing"]]
    filled = table.fillna(table[:first].mean())
    if recipe.get("standardize"):
        filled = (filled - filled[:first].mean()) / filled[:first].std()
    if recipe.get("clip"):
        filled = filled.clip(-recipe["clip"], recipe["clip"])
    filled -= filled.mean()
    return filled.to_numpy(), filled.where(table.notna()).to_numpy(), table.columns.to_numpy()


def assert_spectrum(pca, prepared, rtol=1e-6):
    variances = np.linalg.svd(prepared, compute_uv=False) ** 2 / (len(prepared) - 1)
    np.testing.assert_allclose(pca.explained_variance_, variances[: pca.n_components_], rtol)


def least_squares(components, rows):
    seen = ~np.isnan(rows)
    return np.array(
        [np.linalg.lstsq(components.T[s], r[s])[0] for r, s in zip(rows, seen, strict=True)]
    )


@pytest.mark.slow
@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    normalize=st.sampled_from([None, "l2"]),
    top_features=st.sampled_from([None, 6, 12]),
    max_missing=st.sampled_from([None, 0.3]),
    scaling=st.sampled_from([{}, {"standardize": True}, {"standardize": True, "clip": 1.5}]),
    solver=st.sampled_from(["gram", "tsqr", "randomized"]),
    shape=st.sampled_from([(120, 20), (30, 200)]),
    chunks=st.sampled_from([None, "sparse", "grid", (17, 200), (200, 3), (25, 7)]),
)
def test_any_steps_on_any_chunks_agree_with_a_dense_svd(
    tmp_path_factory, normalize, top_features, max_missing, scaling, solver, shape, chunks
):
    recipe = {"normalize": normalize, "top_features": top_features, "max_missing": max_missing}
    values, folder = readings(*shape), tmp_path_factory.mktemp("steps")
    forms = {
        None: lambda: values,
        "sparse": lambda: scipy.sparse.csr_array(values),
        "grid": lambda: da.from_array(values.reshape(shape[0], 4, -1), (40, 1, 3)),
    }
    data = forms.get(chunks, lambda: write_array(folder / "x.zarr", values, chunks))()
    prepared, gappy, kept = by_hand(values, **recipe, **scaling)
    with small_blocks(8192):
        pca = PCA(2, solver=solver, missing="mean", **recipe, **scaling)
        scores = np.asarray(pca.fit_transform(data))
        pca.save(folder / "m.zarr")
        again = np.asarray(load(folder / "m.zarr").transform(data))
    assert_spectrum(pca, prepared)
    np.testing.assert_array_equal(np.flatnonzero(~np.isnan(pca.components_[0])), kept)
    np.testing.assert_allclose(scores, least_squares(pca.components_[:, kept], gappy), atol=1e-8)
    np.testing.assert_allclose(again, scores, atol=1e-10)


def test_embeddings_are_analysed_at_unit_length_in_one_pass(tmp_path):
    values = readings(gaps=0).astype("f4") * np.geomspace(1, 1e4, 120, dtype="f4")[:, None]
    path, pca = write_array(tmp_path / "x.zarr", values, (30, 20)), PCA(3, normalize="l2")
    assert pca.plan(path).passes == pca.fit(path).passes_ == 1
    assert_spectrum(pca, by_hand(values.astype(float), normalize="l2")[0])
    np.testing.assert_allclose(pca.transform(7 * values), pca.transform(values), atol=1e-6)
    assert np.isfinite(pca.transform(np.zeros((1, 20)))).all()


def test_steps_that_learn_share_a_pass_and_say_what_they_did(tmp_path, command):
    values, path = readings(), tmp_path / "x.zarr"
    write_field(path, labelled(values))
    options = ["-k2", "--top-features=12", "--max-missing=0.3", "--missing=mean", "--clip=2"]
    options.append("--standardize")
    plan = " ".join(command("plan", path, *options).stdout.split())
    assert "by 12 features" in plan
    assert "clip 1 pass, shared with top_features and max_missing and missing" in plan
    summary = " ".join(command("fit", path, tmp_path / "m.zarr", *options).stdout.split())
    gaps = np.isnan(by_hand(values, **RECIPE)[1]).sum()
    for words in ("kept 12 of 20", "kept 11 of 12", f"filled {gaps} gaps"):
        assert words in summary
    assert "masked" not in summary
    result = xr.open_zarr(tmp_path / "m.zarr")
    assert result.attrs["passes"] == 2
    assert result.attrs["format_version"] == 2
    assert result.kept_feature.sum() == result.clip_scale.count() == 11


def test_a_block_of_thousands_of_features_is_surveyed_whole():
    values = readings(40, 5000)
    assert_spectrum(PCA(2, **RECIPE).fit(values), by_hand(values, **RECIPE)[0])


def test_a_real_table_with_gaps(data):
    table = pd.read_csv(data / "tables/airquality.csv").drop(columns=["Month", "Day"])
    for recipe in ({}, {"max_missing": 0.1}):
        pca = PCA(2, missing="mean", standardize=True, **recipe).fit(table)
        assert_spectrum(pca, by_hand(table.to_numpy(), standardize=True, **recipe)[0])
    assert np.isnan(pca.mean_).tolist() == [True, False, False, False]
    with pytest.raises(DataError, match="7 scattered NaN"):
        PCA(2, max_missing=0.1).fit(table)


@pytest.mark.parametrize("count", [3, 8])
def test_absent_features_are_gaps_and_too_few_values_score_nan(count):
    values = readings(gaps=0)
    pca = PCA(count, missing="mean").fit(labelled(values))
    new = labelled(values[:5].copy()).assign_coords(sensor=["other", *pca.feature_names_in_[1:]])
    new[3, count:], new[4] = np.nan, np.nan
    rows = values[:3] - values.mean(axis=0)
    rows[:, 0] = np.nan
    result = pca.score_dataset(new[:, ::-1].chunk(sensor=6)).compute()
    expected = least_squares(pca.components_, rows)
    np.testing.assert_allclose(result.scores[:3], expected, atol=1e-9)
    np.testing.assert_allclose(result.q[:3], np.nansum((rows - expected @ pca.components_) ** 2, 1))
    assert result.scores[3:].isnull().all()


def test_many_components_take_few_gaps_and_many():
    values, new = readings(gaps=0), readings(40, gaps=0, seed=1)
    pca = PCA(8, missing="mean").fit(values)
    new[np.arange(40)[:, None] % 12 > np.random.default_rng(0).permutation(20)] = np.nan
    for rows in (new, new[:7]):
        expected = least_squares(pca.components_, rows - pca.mean_)
        np.testing.assert_allclose(pca.transform(rows), expected, atol=1e-8)


def test_only_the_kept_features_are_needed_in_new_data():
    data = labelled(readings(gaps=0))
    pca = PCA(2, top_features=5).fit(data)
    kept = pca.to_dataset().kept_feature
    np.testing.assert_allclose(pca.transform(data[:, kept]), pca.transform(data))
    with pytest.raises(DataError, match=r"lacks 1 of the 5 features.*missing='mean'"):
        pca.transform(data.drop_sel(sensor=kept.idxmax().item()))
    assert pca.n_features_in_ == 20


def test_empty_samples_are_left_out_and_weights_count_as_copies():
    values, copies = readings(), np.arange(120) % 3 + 1
    values[9] = np.nan
    recipe = {"missing": "mean", "standardize": True, "clip": 1.5, "top_features": 9}
    pca = PCA(3, **recipe).fit(values, sample_weight=copies)
    assert pca.n_samples_ == 119
    repeated = np.delete(values, 9, 0).repeat(np.delete(copies, 9), axis=0)
    assert_spectrum(pca, by_hand(repeated, **recipe)[0])


def test_sparse_zeros_below_the_lower_bound_are_clipped_too():
    values = readings(gaps=0) + 30
    values[::40, :3], values[:, 10:] = 0, np.where(values[:, 10:] > 40, values[:, 10:], 0)
    recipe = {"standardize": True, "clip": 3}
    pca = PCA(3, **recipe).fit(scipy.sparse.csr_array(values))
    assert_spectrum(pca, np.nan_to_num(by_hand(values, **recipe)[0]))


def test_inverse_transform_gives_the_data_s_units_and_nan_where_dropped():
    counts = np.random.default_rng(0).poisson(np.geomspace(1, 30, 30), (200, 30))
    pca = PCA(normalize="counts", top_features=10, standardize=True, clip=100).fit(counts)
    expected = 1e4 * counts / counts.sum(axis=1, keepdims=True)
    expected[:, np.isnan(pca.mean_)] = np.nan
    np.testing.assert_allclose(pca.inverse_transform(pca.transform(counts)), expected, atol=1e-8)


def test_batches_keep_what_the_first_one_learned(tmp_path):
    values = readings()
    PCA(3, **RECIPE).partial_fit(values[:60]).save(tmp_path / "m.zarr")
    pca = load(tmp_path / "m.zarr").partial_fit(values[60:])
    prepared, gappy, _ = by_hand(values, 60, **RECIPE)
    assert_spectrum(pca, prepared)
    assert f"filled {np.isnan(gappy).sum()} gaps" in pca.to_dataset().attrs["preparation"]


@pytest.mark.parametrize("form", ["tall", "wide", "batches"])
@pytest.mark.parametrize("linear", [{"regress_out": "depth"}, {"anomalies": "month"}])
def test_clip_bounds_what_covariates_and_seasons_leave(tmp_path, linear, form):
    values, depth = readings(60, 300 if form == "wide" else 20, gaps=0), np.sin(np.arange(60))
    values += np.outer(depth + np.arange(60) % 12, np.arange(values.shape[1]) % 5)
    dates = pd.date_range("2000", periods=60, freq="MS")
    data = labelled(values).assign_coords(time=dates, depth=("time", depth))
    design = np.eye(12)[dates.month - 1] if "anomalies" in linear else np.c_[np.ones(60), depth]
    first = 36 if form == "batches" else 60
    residuals = values - design @ np.linalg.lstsq(design[:first], values[:first])[0]
    prepared = by_hand(residuals, first, standardize=True, clip=1.2)[0]
    pca = PCA(3, standardize=True, clip=1.2, **linear)
    with small_blocks(8192):
        (pca.partial_fit if form == "batches" else pca.fit)(data[:first]).save(tmp_path / "m.zarr")
    pca = load(tmp_path / "m.zarr")
    assert_spectrum(pca.partial_fit(data[first:]) if form == "batches" else pca, prepared)
    np.testing.assert_allclose(pca.transform(data), prepared @ pca.components_.T, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("exact_features", [1024, 0])
def test_updates_keep_what_the_first_fit_learned(paths, monkeypatch, exact_features):
    monkeypatch.setattr("pca_dist.jobs.update.folding.EXACT_FEATURES", exact_features)
    monkeypatch.setattr("pca_dist.solvers.solve.SUMMARY_FEATURES", exact_features)
    (folder, source), values = paths, readings(300)
    update(folder, write_field(source, labelled(values)[:200]), {"n_components": 3, **RECIPE})
    append_field(source, labelled(values)[200:])
    update(folder, source)
    assert load(folder).n_samples_ == 300
    assert_spectrum(
        getattr(load(folder), "estimator_", load(folder)), by_hand(values, 200, **RECIPE)[0]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["SparsePCA", "KernelPCA", "ProbabilisticPCA", "FactorAnalysis", "MixturePPCA", "RobustPCA"],
)
def test_every_method_fits_what_the_steps_give(tmp_path, name):
    values, method = readings(), getattr(pca_dist, name)
    prepared, gappy, _ = by_hand(values, **RECIPE)
    method(2, **RECIPE).fit(values).save(tmp_path / "m.zarr")
    scores, complete = load(tmp_path / "m.zarr").transform(values), ~np.isnan(gappy).any(axis=1)
    expected = method(2).fit(prepared).transform(prepared)
    if name == "FactorAnalysis":  # which, if it standardises, takes the divisor n - 1
        expected *= np.sqrt(119 / 120)
    # The iterations of the two fits stop at their own tolerance.
    np.testing.assert_allclose(scores[complete], expected[complete], atol=1e-3)
    assert np.isfinite(scores).all()


def test_a_monitor_names_the_faulty_sensor_of_a_sample_with_gaps():
    data = labelled(readings(400))
    monitor = Monitor(PCA(3, missing="mean", max_missing=0.3, standardize=True)).fit(data[:300])
    new = data[300:].copy()
    new[5, 15], new[5, :3] = 50, np.nan
    check = monitor.check(new)
    assert check.anomaly[5]
    assert check.anomaly.sum() < 8
    assert check.top_feature[5, 0] == 15
    assert monitor.feature_label(15) == "s15"


@pytest.mark.parametrize("lazy", [False, True])
def test_each_value_learns_its_own_steps(tmp_path, lazy):
    runs = xr.concat([labelled(readings(seed=seed)) for seed in range(2)], "run")
    runs = runs.assign_coords(run=["a", "b"])
    source = write_field(tmp_path / "x.zarr", runs) if lazy else runs
    recipe = RECIPE | {"normalize": "l2", "select": {"sensor": "s2.."}}
    each = ForEach(PCA(2, **recipe), "run")
    scores = each.fit_transform(source)
    each.save(tmp_path / "m.zarr")
    np.testing.assert_allclose(load(tmp_path / "m.zarr").transform(source), scores)
    for run in "ab":
        expected = PCA(2, **recipe).fit_transform(runs.sel(run=run))
        np.testing.assert_allclose(scores.sel(run=run), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"clip": 10}, "Set standardize"),
        ({"target_sum": "median"}, "Set normalize"),
        ({"normalize": "counts"}, "cannot be negative"),
        ({"max_missing": 0}, "leaves none"),
    ],
)
def test_what_has_no_meaning_is_refused(parameters, words):
    with pytest.raises((ParameterError, DataError), match=words):
        PCA(2, **parameters).fit(readings(gaps=0.2) - 5)
