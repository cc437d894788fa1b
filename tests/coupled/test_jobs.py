"""The coupled, lagged and complex methods: saved, in little memory, on a cluster and in jobs."""

import pickle
from unittest import mock

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client
from sklearn.base import clone

from pca_dist import CCA, MCA, RDA, ComplexPCA, ExtendedPCA, HilbertPCA, load
from pca_dist.config import read_config
from pca_dist.errors import MemoryLimitError
from tests.coupled.fields import coupled, dense_coupling, monthly
from tests.oracles import CountingStore, peak_bytes, small_blocks, write_array, write_field

CASES = [
    MCA(2, lag=1, n_permutations=9),
    CCA(2),
    RDA(2),
    ExtendedPCA(2, lags=3),
    HilbertPCA(2),
    ComplexPCA(2),
]
pytestmark = pytest.mark.slow


@pytest.fixture(params=CASES, ids=lambda estimator: estimator.method)
def estimator(request):
    return clone(request.param)


def arguments(estimator, first, second):
    if isinstance(estimator, ComplexPCA):
        return [first + 1j * first**2]
    return [first, second][: 1 + hasattr(estimator, "predict")]


@pytest.fixture
def fields(estimator):
    first, second = map(monthly, coupled(48, 120, 140))
    first[:, 0, 1] = np.nan
    return arguments(estimator, first, second)


def test_a_saved_model_scores_alike(estimator, fields, tmp_path):
    if len(fields) == 2:
        estimator.second = {"weights": fields[1].lat + 1, "select": {"lon": slice(3, 60)}}
    estimator.set_params(anomalies="month", weights="coslat").fit(*fields)
    estimator.save(tmp_path / "m.zarr")
    for copy in load(tmp_path / "m.zarr"), pickle.loads(pickle.dumps(estimator)):
        assert copy.to_dataset().attrs["format_version"] == 2
        xr.testing.assert_allclose(copy.transform(fields[0]), estimator.transform(fields[0]))
        again = clone(copy).fit(*fields)
        np.testing.assert_allclose(again.singular_values_, estimator.singular_values_)
        if len(fields) == 2:
            xr.testing.assert_allclose(copy.predict(fields[0]), estimator.predict(fields[0]))
    assert all(v.dtype.kind != "c" for v in estimator.score_dataset(fields[0]).variables.values())


def test_a_cluster_and_any_chunks_give_the_same_modes(estimator, fields, scheduler):
    with Client(scheduler), small_blocks(2**14):
        remote = clone(estimator).fit(*(field.chunk(time=20, lon=40) for field in fields))
    np.testing.assert_allclose(remote.components_, estimator.fit(*fields).components_, atol=1e-6)


def test_orienting_turns_all_of_a_mode(estimator, fields):
    scores = estimator.fit(*fields).transform(fields[0])
    other = estimator.transform(None, fields[1]) if len(fields) == 2 else scores
    before, estimator._model = estimator.to_dataset(), estimator._flipped(np.array([1, -1]))
    xr.testing.assert_allclose(estimator.transform(fields[0]), scores * [1, -1])
    if len(fields) == 2:
        xr.testing.assert_allclose(estimator.transform(None, fields[1]), other * [1, -1])
    elif "phase" in before:
        turn = np.cos(estimator.to_dataset().phase - before.phase)
        np.testing.assert_allclose(turn.mean(["lat", "lon"]), [1, -1])


@pytest.mark.parametrize(
    ("estimator", "shape"),
    [(MCA(2), (200, 20000)), (CCA(2), (40000, 100)), (HilbertPCA(2), (200, 20000))],
    indirect=["estimator"],
)
def test_memory_follows_the_limit(estimator, shape, tmp_path):
    chunks = (shape[0] // 20, shape[1])
    values = coupled(*shape, shape[1])[: 1 + hasattr(estimator, "predict")]
    stores = [
        CountingStore(write_array(tmp_path / str(n), v, chunks)) for n, v in enumerate(values)
    ]
    with pytest.raises(MemoryLimitError):
        estimator.set_params(memory_limit="2MiB").fit(*stores)
    assert not stores[0].reads
    ample = estimator.set_params(memory_limit="2GiB").fit(*stores).singular_values_
    assert {*stores[0].reads.values()} == {estimator.passes_} == {1}
    _, peak = peak_bytes(lambda: estimator.set_params(memory_limit="60MiB").fit(*stores))
    assert peak < 60 * 2**20
    assert estimator.passes_ < 20
    np.testing.assert_allclose(estimator.singular_values_, ample, 1e-6)


def test_chunks_of_whole_series_are_read_as_panels(estimator):
    values = coupled(60, 600, 500)
    values[0][7] = values[0][:, 3] = np.nan
    arrays = arguments(estimator, *values)
    lazy = [da.from_array(array, (60, 50)) for array in arrays]
    with small_blocks(2**14), mock.patch("pca_dist.matrix.matrix.Matrix.rereads", _rows_reread):
        assert estimator.plan(*lazy).needs.blocking == "columns"
        found = estimator.fit(*lazy).components_
    np.testing.assert_allclose(found, estimator.fit(*arrays).components_, atol=1e-6)


def _rows_reread(matrix, grid):
    """As for a store that is too large to be one block."""
    return 1 if grid.columns else 100


def test_the_command_fits_scores_and_describes(estimator, command, tmp_path):
    x, y = map(monthly, coupled(48, 12, 12))
    source = write_field(tmp_path / "x.zarr", xr.Dataset({"u": x, "v": y}))
    options = {
        "complex-pca": ["--variable", "u,v"],
        "extended-pca": ["--variable", "u", "--lags", 3, "--lag-step", 2],
        "hilbert-pca": ["--variable", "u"],
    }.get(estimator.method, ["--variable", "u", "--second", "variables=v"])
    options, model = ["--method", estimator.method, "-k", 2, *options], tmp_path / "m.zarr"
    for job in (
        ["plan", source, *options],
        ["fit", source, model, *options],
        ["info", model],
        ["transform", model, source, tmp_path / "s.zarr"],
    ):
        done = command(*job)
        assert done.returncode == 0, done.stderr
    stored, scored = (xr.open_zarr(path).scores for path in (model, tmp_path / "s.zarr"))
    np.testing.assert_allclose(stored, scored, atol=1e-9)


def test_the_second_field_has_its_own_options_and_keys(command, prefect_client, tmp_path):
    from pca_dist import flows

    x, y = coupled(48, 12, 8)
    first = write_field(tmp_path / "x.zarr", monthly(x))
    second = write_field(tmp_path / "y.zarr", monthly(y, name="y"))
    own = ["--second-source", second, "--second", "select.lat=30", "--lag", 2]
    done = command("fit", first, tmp_path / "command.zarr", "--method", "mca", "-k", 2, *own)
    assert "46 samples in common, with the second field 2 time steps later" in done.stdout
    (config := tmp_path / "job.yaml").write_text(
        "source: x.zarr\nsecond_source: y.zarr\noutput: flow.zarr\ncluster: threads\n"
        "method: {name: mca, n_components: 2, lag: 2, second: {select: {lat: 30}}}"
    )
    flows.run_flow(read_config(config))
    for name in "command.zarr", "flow.zarr":
        result = xr.open_zarr(tmp_path / name)
        covariances = xr.cov(result.scores, result.second_scores, "time")
        np.testing.assert_allclose(covariances, dense_coupling(x[:-2], y[2:, :4])[0][:2], 1e-6)
    assert command("fit", first, tmp_path / "no.zarr", "--second-source", second).returncode == 2
