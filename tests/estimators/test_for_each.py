"""A fit for each value of a dimension, against a NumPy SVD of each slice."""

import json
import pickle

import numpy as np
import pytest
import xarray as xr
from distributed import Client
from sklearn.base import clone

from pca_dist import PCA, ForEach, Monitor, PCADistError, load
from pca_dist.config import make_config
from pca_dist.description import of_model
from pca_dist.errors import MemoryLimitError
from pca_dist.flows.artifacts import as_markdown
from tests.oracles import (
    CountingStore,
    assert_exact,
    climate_field,
    peak_bytes,
    small_blocks,
    write_field,
)

LAYERS = ["embed", "early", "late", "head"]


def layered(tokens=120, units=12):
    """The variances of each layer fall off at another rate, so each needs another k."""
    random = np.random.default_rng(0)
    scales = np.array([0.4, 0.6, 0.8, 0.95])[:, None] ** np.arange(units)
    turn = np.linalg.qr(random.standard_normal((units, units)))[0]
    values = (random.standard_normal((tokens, 4, units)) * scales) @ turn + np.arange(4)[:, None]
    coords = {
        "layer": np.array(LAYERS, object),
        "unit": np.arange(units),
        "depth": ("layer", np.arange(4)),
    }
    return xr.DataArray(values, coords, ("token", "layer", "unit"), "hidden")


def svd(values):
    centred = values - values.mean(axis=0)
    left, singular, _ = np.linalg.svd(centred, full_matrices=False)
    return left * singular, singular**2 / (len(values) - 1)


def assert_scores(found, data, counts):
    assert found.scores.dims == ("layer", "token", "mode")
    for layer in found.layer.values:
        (scores, variances), own, k = (
            svd(data.sel(layer=layer).values),
            found.sel(layer=layer),
            counts[layer],
        )
        np.testing.assert_allclose(abs(own.scores[:, :k]), abs(scores[:, :k]), atol=1e-8)
        assert own.scores[:, k:].isnull().all()
        np.testing.assert_allclose(own.t2, (scores[:, :k] ** 2 / variances[:k]).sum(axis=1))
        np.testing.assert_allclose(own.q, (scores[:, k:] ** 2).sum(axis=1), atol=1e-9)


def counts_for(data, share):
    spectra = {layer: svd(data.sel(layer=layer).values)[1] for layer in LAYERS}
    return {layer: int((np.cumsum(v) <= share * v.sum()).sum()) + 1 for layer, v in spectra.items()}


@pytest.mark.parametrize("chunks", [None, {"layer": 1}, {"token": 50, "layer": 3, "unit": 5}])
@pytest.mark.parametrize("through", ["zarr", "dask"])
@pytest.mark.slow
def test_each_value_is_an_exact_fit_of_its_slice(tmp_path, chunks, through):
    data = source = layered()
    if chunks and through == "zarr":
        write_field(source := tmp_path / "x.zarr", data, chunks)
    elif chunks:
        source = data.chunk(chunks)
    with small_blocks():
        each = ForEach(PCA(0.9), "layer").fit(source)
        scores = each.score_dataset(source)
    result, counts = each.to_dataset(), counts_for(data, 0.9)
    assert len(set(counts.values())) == 4
    assert dict(zip(LAYERS, each.n_components_.values, strict=True)) == counts
    assert {variable.dims[0] for variable in result.data_vars.values()} == {"layer"}
    for layer, pca in each.estimators_.items():
        values, own = data.sel(layer=layer).values, result.sel(layer=layer)
        assert_exact(pca, values)
        variances = svd(values)[1]
        assert own.components[counts[layer] :].isnull().all()
        np.testing.assert_allclose(
            own.explained_variance.dropna("mode"), variances[: counts[layer]]
        )
        np.testing.assert_allclose(
            own.dimension_measures.sel(dimension_measure="participation_ratio"),
            variances.sum() ** 2 / (variances**2).sum(),
        )
    assert bool(scores.scores.chunks) == bool(chunks)
    assert_scores(scores.compute(), data, counts)


def test_a_saved_model_matches_new_data_by_label(tmp_path):
    data, fitted = layered(), ForEach(PCA(0.9), "layer")
    fitted.fit(data).save(tmp_path / "m.zarr")
    each, counts = pickle.loads(pickle.dumps(load(tmp_path / "m.zarr"))), counts_for(data, 0.9)
    xr.testing.assert_equal(each.to_dataset(), fitted.to_dataset())
    xr.testing.assert_allclose(clone(each).fit(data).to_dataset(), fitted.to_dataset())
    shuffled = data.sel(layer=["late", "embed"]).isel(unit=slice(None, None, -1)).T
    scores = each.score_dataset(shuffled)
    assert list(scores.layer.values) == ["late", "embed"]
    assert_scores(scores, data, counts)
    assert_scores(each.score_dataset(data.sel(layer="early")), data, counts)
    back = each.inverse_transform(scores.scores)
    np.testing.assert_allclose(
        ((back - shuffled) ** 2).sum("unit").sel(layer=scores.layer), scores.q
    )
    with pytest.raises(PCADistError, match=r"first other.*select"):
        each.transform(data.assign_coords(layer=["embed", "other", "late", "head"]))
    with pytest.raises(PCADistError, match="no labels"):
        each.transform(data.drop_vars("layer"))
    data[5, 2, 1] = np.nan
    with pytest.raises(PCADistError, match="For layer late: Sample 5 has 1 scattered NaN"):
        each.transform(data)


@pytest.mark.parametrize("labelled", [True, False])
def test_the_choice_of_values_is_saved_and_applies_to_new_data(tmp_path, labelled):
    data = layered() if labelled else layered().drop_vars("layer")
    labels = ["embed", "late"] if labelled else [0, 2]
    select = {"layer": {"labels": labels}, "unit": {"start": 0, "stop": 7}}
    each = ForEach(PCA(2, select=select), "layer")
    scores = each.fit_transform(data)
    each.save(tmp_path / "m.zarr")
    loaded = load(tmp_path / "m.zarr")
    assert loaded.estimator.select == select
    assert list(clone(loaded).fit(data).estimators_) == labels
    xr.testing.assert_allclose(loaded.transform(data), scores)
    last = data.isel(layer=[2]).assign_coords(layer=labels[1:])
    xr.testing.assert_allclose(loaded.transform(last), scores[1:])
    if not labelled:  # these could be any of the layers
        for part in (data[:, :2], data[:, 1:]):
            with pytest.raises(PCADistError, match="no labels for its"):
                loaded.transform(part)


def test_masks_seasons_weights_and_rotation_are_those_of_separate_fits():
    levels = [climate_field(seed=seed) for seed in range(3)]
    levels[2] = levels[2].where(levels[2].lon != levels[2].lon[3])
    field = xr.concat(levels, "level").assign_coords(level=[850.0, 500.0, 250.0])
    options = {"weights": "coslat", "anomalies": "month", "rotation": "varimax", "whiten": True}
    select = {"lat": "-50..50"}
    each = ForEach(PCA(3, select=select | {"level": "250..500"}, **options), "level")
    scores = each.fit_transform(field.chunk(time=10))
    assert list(each.estimators_) == [500, 250]
    for level, own in zip((500, 250), levels[1:], strict=True):
        alone = PCA(3, select=select, **options).fit(own)
        xr.testing.assert_allclose(
            each.estimators_[level].to_dataset(), alone.to_dataset(), atol=1e-6
        )
        np.testing.assert_allclose(scores.sel(level=level), alone.transform(own), atol=1e-6)
    np.testing.assert_allclose(each.transform(field[1:]), scores, atol=1e-9)
    each.fit(field.where((field.level > 250) | (field.time.dt.month != 2)))
    with pytest.raises(PCADistError, match="no seasonal mean for month 2"):
        each.transform(field[1:])


def test_weights_may_differ_between_values_and_count_as_copies():
    data, copies = layered(), np.random.default_rng(1).integers(1, 4, (120, 4))
    both = data.to_dataset().assign(copies=(("token", "layer"), copies))
    each = ForEach(PCA(3, variables="hidden"), "layer").fit(both, sample_weight="copies")
    expected = svd(data.values[:, 2].repeat(copies[:, 2], axis=0))[1][:3]
    np.testing.assert_allclose(each.estimators_["late"].explained_variance_, expected)


def test_any_part_of_the_scores_is_turned_back_into_data():
    data = layered()
    each = ForEach(PCA(0.9), "layer").fit(data)
    scores, last = each.transform(data), int(each.n_components_.max())
    one = each.inverse_transform(scores.sel(layer="embed"))
    xr.testing.assert_allclose(one, each.inverse_transform(scores).sel(layer="embed"))
    # The first layer lacks this mode, so only its mean is left.
    faint = each.inverse_transform(scores.sel(mode=[last])) - data.mean("token")
    expected = [0, 0, 0, svd(data.sel(layer="head").values)[1][last - 1]]
    np.testing.assert_allclose(faint.var("token", ddof=1).sum("unit"), expected, atol=1e-12)
    for wrong in (scores.assign_coords(mode=scores.mode + 1), scores.sel(mode=[1, 1])):
        with pytest.raises(PCADistError, match=f"1 to {last}"):
            each.inverse_transform(wrong)


def test_labels_in_bytes_match_after_saving(tmp_path):
    data = layered().assign_coords(layer=np.char.encode(LAYERS))
    each = ForEach(PCA(2), "layer").fit(data)
    each.save(tmp_path / "m.zarr")
    scores = load(tmp_path / "m.zarr").transform(data[:, ::-1])
    np.testing.assert_allclose(scores[::-1], each.transform(data))


def test_a_dimension_without_labels_is_numbered():
    data = layered().drop_vars(["layer", "depth"])
    for given, dim in ((data, "layer"), (data.values, "feature_1")):
        each = ForEach(PCA(2), dim).fit(given)
        scores = each.transform(given)
        np.testing.assert_allclose(abs(scores.sel({dim: 2})), abs(svd(data.values[:, 2])[0][:, :2]))
        with pytest.raises(PCADistError, match="no labels for its 3"):
            each.transform(given[:, 1:])


@pytest.mark.parametrize("layers", [1, 4])
def test_fitting_and_scoring_each_read_every_chunk_once(tmp_path, layers):
    write_field(tmp_path / "x.zarr", layered(), {"token": 40, "layer": layers})
    store, each = CountingStore(tmp_path / "x.zarr"), ForEach(PCA(2), "layer")

    def reads():
        return {count for key, count in store.reads.items() if key.startswith("hidden/")}

    assert (each.plan(store).passes, reads()) == (1, set())
    assert (each.fit(store).to_dataset().passes, reads()) == (1, {1})
    each.score_dataset(store).compute()
    assert reads() == {2}


@pytest.mark.slow
def test_shared_chunks_are_read_in_batches_that_keep_the_memory_limit(tmp_path):
    values = np.random.default_rng(0).standard_normal((20_000, 12, 50), np.float32)  # 48 MB
    values *= 0.8 ** np.arange(50, dtype=np.float32)
    data = xr.DataArray(values, dims=("token", "layer", "unit"), name="hidden")
    write_field(tmp_path / "x.zarr", data, {"token": 100})
    each = ForEach(PCA(2, memory_limit=(limit := 40 * 10**6)), "layer")
    passes, peak = peak_bytes(lambda: each.fit(tmp_path / "x.zarr").to_dataset().passes)
    assert peak < limit
    assert 1 < passes == each.plan(tmp_path / "x.zarr").passes < 12
    for layer in (0, 11):
        assert_exact(each.estimators_[layer], values[:, layer])
    with pytest.raises(MemoryLimitError, match="12 fits need"):
        ForEach(PCA(memory_limit="1MB"), "layer").plan(tmp_path / "x.zarr")


@pytest.mark.parametrize("layers", [1, 4])
def test_a_cluster_gives_the_same_fits(tmp_path, scheduler, layers):
    write_field(tmp_path / "x.zarr", data := layered(), {"token": 40, "layer": layers})
    with Client(scheduler):
        each = ForEach(PCA(0.9), "layer").fit(tmp_path / "x.zarr")
        scores = each.score_dataset(tmp_path / "x.zarr").compute()
    assert_scores(scores, data, counts_for(data, 0.9))


@pytest.mark.slow
def test_the_command_plans_fits_scores_and_reports(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    write_field("x.zarr", data := layered(), {"token": 40})
    options, counts = ["-k", "0.9", "--for-each", "layer"], counts_for(data, 0.9)
    assert (
        "each of 4 values of layer, with 120 samples" in command("plan", "x.zarr", *options).stdout
    )
    fitted = command("fit", "x.zarr", "m.zarr", *options)
    assert (fitted.returncode, fitted.stderr) == (0, "")
    assert_scores(xr.open_zarr("m.zarr").compute(), data, counts)
    assert all(layer in command("info", "m.zarr").stdout for layer in LAYERS)
    fits = json.loads(command("info", "m.zarr", "--json").stdout)["fits"]
    assert {layer: len(fit["explained_variance"]) for layer, fit in fits.items()} == counts

    scored = command("transform", "m.zarr", "x.zarr", "s.zarr", "--select", "layer=early,head")
    assert "120 samples for each of 2 values" in scored.stdout
    assert_scores(xr.open_zarr("s.zarr").compute(), data, counts)
    assert command("report", "s.zarr", "s.html").returncode == 0
    assert command("report", "m.zarr", "m.html").returncode == 0
    assert "Components of layer head" in (tmp_path / "m.html").read_text()
    refused = command("monitor", "m.zarr", "x.zarr", "c.zarr")
    assert (refused.returncode, "for_each" in refused.stderr) == (2, True)
    refused = command("update", "folder", "x.zarr", *options)
    assert (refused.returncode, "layer=LABEL" in refused.stderr) == (2, True)


def test_a_config_runs_as_a_flow(tmp_path, prefect_client, command):
    write_field(tmp_path / "x.zarr", data := layered())
    (tmp_path / "job.yaml").write_text(
        "source: x.zarr\noutput: m.zarr\ncluster: threads\n"
        "for_each: layer\nmethod: {n_components: 0.9}\n"
    )
    assert "4 fits of 12 features" in command("run", tmp_path / "job.yaml").stdout
    assert_scores(xr.open_zarr(tmp_path / "m.zarr").compute(), data, counts_for(data, 0.9))
    assert "By layer" in (tmp_path / "m.html").read_text()


@pytest.mark.slow
def test_a_job_measures_the_autocorrelation_of_each_value(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    write_field("x.zarr", layered().rename(token="time").cumsum("time"), {"time": 40})
    command("fit", "x.zarr", "each.zarr", "-k", "0.99", "--for-each", "layer")
    command("fit", "x.zarr", "one.zarr", "-k", "0.99", "--select", "layer=early")
    sizes = xr.open_zarr("each.zarr").effective_sample_size.sel(layer="early").dropna("mode")
    np.testing.assert_allclose(sizes, xr.open_zarr("one.zarr").effective_sample_size, rtol=1e-6)
    assert sizes.max() < 60


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda x: ForEach(PCA(2), "level").fit(x), "no dimension 'level'"),
        (lambda x: ForEach(PCA(2, sample_dims="layer"), "layer").fit(x), "other dimensions"),
        (lambda x: ForEach(PCA(2), "layer").fit(x[:, :, 0]), "other dimensions"),
        (lambda x: ForEach(PCA(2), "layer").fit(x[:, [0, 0]]), "embed of 'layer' repeats"),
        (lambda x: ForEach(PCA(2), "layer").fit(x.where(x.layer != "late")), "For layer late"),
        (lambda x: ForEach(Monitor(), "layer").fit(x), "needs a PCA or a relative"),
        (lambda x: ForEach(PCA(whiten="zca"), "layer").fit(x), "whiten=True"),
        (lambda x: ForEach(PCA(2), "layer").transform(x), "not fitted"),
        (lambda x: Monitor(ForEach(PCA(2), "layer")).fit(x), "needs a PCA"),
        (
            lambda _: make_config({"job": "update", "source": "a", "output": "b", "for_each": "c"}),
            "cannot be updated",
        ),
    ],
)
def test_what_cannot_be_done_is_refused(attempt, message):
    with pytest.raises(PCADistError, match=message):
        attempt(layered())


def test_the_name_of_the_dimension_stays_text(tmp_path, command):
    name = "[<b>x</b>](link)\x1b"
    layers = ForEach(PCA(2), name).fit(layered().rename(layer=name))
    assert "<b>" not in layers._repr_html_() + as_markdown(of_model(layers.to_dataset(), ""))
    layers.save(tmp_path / "layers.zarr")
    shown = command("info", tmp_path / "layers.zarr").stdout
    assert "4 fits of 12 features" in shown
    assert "\x1b" not in shown
