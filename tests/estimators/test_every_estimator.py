"""What every estimator promises."""

import pickle
from functools import cache

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr
from distributed import Client
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import pca_dist
from pca_dist import PCADistError, load
from pca_dist.errors import MemoryLimitError
from pca_dist.matrix.progress import reporting_to
from tests.methods import METHODS
from tests.oracles import CountingStore, latent, peak_bytes, small_blocks, write_array, write_field

CASES = {
    "pca": pca_dist.PCA(2),
    "ppca": pca_dist.ProbabilisticPCA(2),
    "ppca-gaps": pca_dist.ProbabilisticPCA(2, tol=1e-9),
    "mixture-ppca": pca_dist.MixturePPCA(2, n_clusters=2),
    "factor-analysis": pca_dist.FactorAnalysis(2, rotation="promax"),
    "sparse-pca": pca_dist.SparsePCA(2, n_nonzero=8),
    "robust-pca": pca_dist.RobustPCA(2),
    "kernel-pca": pca_dist.KernelPCA(2),
    "kernel-pca-nystrom": pca_dist.KernelPCA(2, n_landmarks=80),
}


@pytest.fixture(params=CASES)
def case(request):
    return request.param


@pytest.fixture
def estimator(case):
    return clone(CASES[case])


def values_for(case, samples, features):
    """Two clusters in a plane, with noise."""
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((samples, 2)) * [1, 2]
    scores[::3, 0] += 12
    values = scores @ rng.standard_normal((2, features)) + 280
    values += 0.4 * rng.standard_normal(values.shape)
    if case == "ppca-gaps":
        values[rng.random(values.shape) < 0.1] = np.nan
    return values


@pytest.fixture
def field(case):
    values = values_for(case, 120, 24).reshape(120, 4, 6)
    values[:, 1, 2:4] = values[7] = np.nan
    time = xr.date_range("2000-01-01", periods=120, freq="MS")
    coords = {"time": time, "lat": [-30.0, 0, 45, 90], "lon": np.arange(6) * 60.0}
    return xr.DataArray(values, coords, name="sst", attrs={"units": "K"})


def assert_same(first, second, field):
    np.testing.assert_allclose(first.explained_variance_, second.explained_variance_, rtol=1e-5)
    xr.testing.assert_allclose(first.transform(field), second.transform(field), atol=1e-3)


@pytest.mark.parametrize("chunks", [{"time": 7}, {"lon": 2}, {"time": 50, "lat": 3}])
@pytest.mark.slow
def test_chunking_does_not_matter(estimator, field, chunks):
    with small_blocks(2**12):
        chunked = clone(estimator).fit(field.chunk(chunks))
    assert_same(chunked, estimator.fit(field), field)


@pytest.mark.slow
def test_labels_survive(estimator, field):
    scores = estimator.set_params(weights="coslat", anomalies="month").fit_transform(field)
    assert scores.dims == ("time", "mode")
    assert scores.time.equals(field.time)
    assert np.flatnonzero(scores.isnull().any("mode")).tolist() == [7]
    shuffled = field.isel(lat=slice(None, None, -1)).transpose("lon", "time", "lat")
    lazy = estimator.transform(shuffled.chunk(time=50))
    assert lazy.chunks
    xr.testing.assert_allclose(lazy, scores)
    assert estimator.to_dataset()["mean"].isnull().equals(field.isnull().all("time"))
    mixture = hasattr(estimator, "reconstruct")
    back = estimator.reconstruct(field) if mixture else estimator.inverse_transform(scores)
    assert (back.dims, back.attrs) == (field.dims, field.attrs)
    anomalies = field.groupby("time.month") - field.groupby("time.month").mean()
    weighted = {"lat": [-30, 0, 45]}
    assert (back - field).sel(weighted).std() < 0.5 * anomalies.sel(weighted).std()


@pytest.mark.slow
def test_save_and_load_round_trip(estimator, field, tmp_path):
    both = xr.Dataset({"sst": field, "air": field.isel(lat=0, drop=True) ** 1.1})
    both["air"] += np.random.default_rng(1).standard_normal(both.air.shape)
    estimator.set_params(variables=["sst", "air"], standardize=True)
    estimator.fit(both).save(tmp_path / "model.zarr")
    for copy in (load(tmp_path / "model.zarr"), pickle.loads(pickle.dumps(estimator))):
        assert type(copy) is type(estimator)
        xr.testing.assert_allclose(copy.score_dataset(both), estimator.score_dataset(both))
        xr.testing.assert_allclose(copy.to_dataset(), estimator.to_dataset())


def test_threads_equal_a_cluster(estimator, field, scheduler, tmp_path):
    source, steps = write_field(tmp_path / "x.zarr", field, {"time": 40}), []
    with Client(scheduler), small_blocks(2**12), reporting_to(lambda *step: steps.append(step)):
        remote = clone(estimator).fit(source)
        scores = remote.transform(source).compute()
    assert_same(remote, estimator.fit(field), field)
    xr.testing.assert_allclose(scores, remote.transform(field))
    assert steps[-1][1] == steps[-1][2]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Writes each large store once, for all the estimators."""

    @cache
    def store(gaps, shape, chunk_rows):
        values = values_for("ppca-gaps" if gaps else "", *shape).astype("f4")
        path = tmp_path_factory.mktemp("large") / "x.zarr"
        return write_array(path, values, (chunk_rows, shape[1]))

    return store


@pytest.mark.slow
def test_the_memory_limit_holds(case, estimator, stored):
    source, limit = stored("gaps" in case, (250_000, 48), 5000), 32 * 2**20
    if "kernel" in case:
        estimator.set_params(n_landmarks=64)
    elif "gaps" in case or "mixture" in case:
        estimator.set_params(tol=1e-3)
    _, peak = peak_bytes(lambda: estimator.set_params(memory_limit=limit).fit(source))
    assert peak < limit < 250_000 * 48 * 4
    assert estimator.passes_ <= 12
    with pytest.raises(MemoryLimitError, match="memory_limit"):
        estimator.set_params(memory_limit="10kB").fit(source)


@pytest.mark.slow
def test_the_memory_limit_holds_on_wide_data(case, estimator, stored):
    source, limit = stored("gaps" in case, (300, 6000), 20), 48 * 2**20
    if "kernel" in case:
        estimator.set_params(n_landmarks=20)
    elif "sparse" in case or "mixture" in case:
        estimator.set_params(tol=0.1)
    assert peak_bytes(lambda: estimator.set_params(memory_limit=limit).fit(source))[1] < limit


@pytest.mark.filterwarnings("ignore::pca_dist.errors.PCADistWarning")
@pytest.mark.parametrize("name", [name for name in METHODS if name != "pca"])
@pytest.mark.slow
def test_scikit_learns_checks_pass(name):
    # These two take anything with predict_proba for a classifier.
    kinds = ("array", "matrix") if name == "mixture-ppca" else ()
    excused = {f"check_estimator_sparse_{kind}": "not a classifier" for kind in kinds}
    check_estimator(METHODS[name](), expected_failed_checks=excused, on_skip=None)


def test_sparse_and_lazy_input_equal_dense(case, estimator):
    values = values_for(case, 90, 12) - 280
    expected = clone(estimator).fit_transform(values)
    for other in (scipy.sparse.csr_array(values), da.from_array(values, (40, 5))):
        np.testing.assert_allclose(estimator.fit_transform(other), expected, atol=1e-3)


@pytest.mark.parametrize("case", [*METHODS, "ppca-gaps"])
@pytest.mark.slow
def test_the_command_fits_scores_and_describes(case, field, tmp_path, command):
    source, method = write_field(tmp_path / "x.zarr", field), CASES[case].method
    model, scores, options = tmp_path / "m.zarr", tmp_path / "s.zarr", ["--method", method, "-k", 2]
    for arguments in (
        ["plan", source, *options],
        ["fit", source, model, *options],
        ["info", model],
        ["report", model, tmp_path / "report.html"],
        ["transform", model, source, scores],
    ):
        done = command(*arguments)
        assert done.returncode == 0, done.stderr
    xr.testing.assert_allclose(xr.open_zarr(scores).scores, xr.open_zarr(model).scores)


def test_bad_input_is_a_clear_error(case, estimator):
    values = values_for(case, 40, 12)
    fitted = clone(estimator).fit(values)
    for bad, word in [(np.inf, "infinite"), (np.nan, "NaN")][: 1 if case[:4] == "ppca" else 2]:
        values[3, 4] = bad
        for use in (estimator.fit, fitted.transform):
            with pytest.raises(PCADistError, match=word):
                use(values)
    for count in (0, 500):
        with pytest.raises(PCADistError, match="n_components"):
            estimator.set_params(n_components=count).fit(values_for(case, 40, 12))


@pytest.mark.parametrize("name", [name for name in METHODS if name != "pca"])
def test_sample_weights_are_a_clear_error(name):
    for fit in (METHODS[name]().fit, METHODS[name]().fit_transform):
        with pytest.raises(PCADistError, match="sample_weight"):
            fit(values_for(name, 40, 12), sample_weight=np.ones(40))


@pytest.mark.parametrize("name", [name for name in METHODS if name != "mixture-ppca"])
def test_a_frame_of_scores_is_matched_by_its_column_names(name):
    estimator = METHODS[name](2).set_output(transform="pandas")
    scores = estimator.fit_transform(latent(80, 9, 2))
    restored = estimator.inverse_transform(scores.to_numpy())
    np.testing.assert_allclose(estimator.inverse_transform(scores.iloc[:, ::-1]), restored)


def test_fitted_arrays_cannot_be_changed(estimator, field):
    before = estimator.fit(field).transform(field)
    names = [name for name in dir(estimator) if name.endswith("_") and not name.startswith("_")]
    for array in (getattr(estimator, name, None) for name in names):
        if isinstance(array, np.ndarray) and array.flags.writeable:
            array[...] = 0
    for variable in estimator.to_dataset().data_vars.values():
        variable.values[...] = 0
    assert not estimator.explained_variance_.flags.writeable
    xr.testing.assert_identical(estimator.transform(field), before)


@pytest.mark.slow
def test_each_value_may_have_any_method(estimator, field, tmp_path, command):
    both = xr.concat([field, 2 * field.roll(lon=1).where(field.notnull())], "run").fillna(field)
    both = both.assign_coords(run=["a", "b"])
    pca_dist.ForEach(estimator, "run").fit(both).save(tmp_path / "each.zarr")
    scores = load(tmp_path / "each.zarr").score_dataset(both[::-1])
    for run in "ab":
        part = both.sel(run=run, drop=True)
        expected = clone(estimator).fit(part).score_dataset(part)
        xr.testing.assert_allclose(scores.sel(run=run, drop=True), expected, atol=1e-8)
    assert "2 fits" in command("info", tmp_path / "each.zarr").stdout
    assert command("report", tmp_path / "each.zarr", tmp_path / "each.html").returncode == 0


@pytest.mark.parametrize("case", ["pca", "ppca", "ppca-gaps", "factor-analysis", "sparse-pca"])
@pytest.mark.slow
def test_a_linear_method_scores_in_one_read_on_any_chunking(case, tmp_path):
    values = values_for(case, 4000, 1000)
    model = clone(CASES[case]).set_params(tol=1e-3).fit(values[:100])
    store = CountingStore(zarr.storage.LocalStore(write_array(tmp_path / "x", values, (4000, 20))))
    scores = model.set_params(memory_limit="24MB").score_dataset(zarr.open_array(store)).compute()
    assert set(store.reads.values()) == {1}
    expected = model.set_params(memory_limit=None).score_dataset(values)
    xr.testing.assert_allclose(scores, expected, rtol=1e-8)
