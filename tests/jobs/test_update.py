"""An update equals a refit, reads only what is new, and keeps its options."""

import json
import os
import shutil

import anndata
import numpy as np
import pytest
import scipy.sparse
import xarray as xr

from pca_dist import PCA, PCADistError, load
from pca_dist.jobs.fit import with_report
from pca_dist.sources.formats.zarr_reader import ZarrReader
from pca_dist.store.results import history, resolve
from tests.oracles import (
    assert_exact,
    assert_same_model,
    climate_field,
    decaying,
    exact_variances,
    write_array,
    write_field,
)
from tests.updating import K3, append, append_field, revise, update


@pytest.mark.slow
def test_many_uneven_appends_equal_one_fit(paths):
    folder, source = paths
    ends = np.cumsum([5, *np.random.default_rng(0).geometric(0.06, 30)])
    assert 1 in np.diff(ends)
    assert ends[-1] > 256  # beyond which periods are joined
    values = decaying(ends[-1], 12) + 1e4
    write_array(source, values[:5], (16, 12))
    update(folder, source, K3 | {"standardize": True}, scores=False, check=False)
    for rows in np.split(values, ends)[1:-1]:
        append(source, rows)
        update(folder, source, keep=2)
    assert_exact(load(folder), values, standardize=True)
    assert [version.facts["samples"] for version in history(folder)] == list(ends)
    assert sorted(path.name[:6] for path in folder.glob("*.zarr")) == ["000030", "000031"]


@pytest.mark.parametrize(
    "method",
    [
        {"weights": "coslat", "standardize": True, "anomalies": "month"},
        {"select": {"lat": "-60..60"}, "center": False},
        {"n_components": 0.9, "whiten": True},
        {"n_components": "cv"},
    ],
)
@pytest.mark.slow
def test_updates_of_a_masked_field_equal_a_refit(paths, method):
    (folder, source), field, method = paths, climate_field(months=72), K3 | method
    write_field(source, field[:26], {"time": 5})
    update(folder, source, method)
    for months in (slice(26, 27), slice(27, 60), slice(60, 72)):
        before = load(folder)
        append_field(source, field[months])
        update(folder, source)
    refit, version = PCA(**method).fit(field).align_signs(before), xr.open_zarr(resolve(folder))
    assert_same_model(load(folder), refit)
    expected = refit.score_dataset(refit.match(field[60:], select=method.get("select")))
    for name in ("scores", "t2", "q"):
        xr.testing.assert_allclose(version[name], expected[name], rtol=1e-6, atol=1e-8)
    cosines = np.nansum(before.components_[:2] * refit.components_[:2], axis=1)
    expected = np.degrees(np.arccos(np.abs(cosines)))
    np.testing.assert_allclose(version.component_angle[:2], expected, atol=1e-4)


@pytest.mark.slow
def test_a_rotated_model_is_updated_and_its_report_expires_with_it(paths):
    (folder, source), values = paths, decaying(150, 8)
    write_array(source, values[:100], (40, 8))
    page = with_report(update(folder, source, K3 | {"rotation": "varimax"}), folder).facts["report"]
    assert os.path.exists(page)
    append(source, values[100:])
    before = load(folder)
    update(folder, source, keep=1)
    assert_same_model(load(folder), PCA(3, rotation="varimax").fit(values).align_signs(before))
    assert not os.path.exists(page)


@pytest.mark.slow
def test_updates_with_members_and_sample_weights_equal_a_refit(paths):
    (folder, source), rng = paths, np.random.default_rng(0)
    dims = ("member", "time", "x")
    data = xr.Dataset(
        {"v": (dims, decaying(120, 9).reshape(3, 40, 9)), "w": ("time", rng.uniform(1, 3, 40))},
        {"time": np.arange(40)},
    )
    method = K3 | {"sample_dims": ["member", "time"], "variables": "v"}
    write_field(source, data.isel(time=slice(25)), {"time": 10})
    update(folder, source, method, sample_weight="w")
    append_field(source, data.isel(time=slice(25, None)))
    before = load(folder)
    update(folder, source)
    assert_same_model(load(folder), PCA(**method).fit(data, sample_weight="w").align_signs(before))


@pytest.mark.slow
def test_only_the_chunks_of_new_samples_are_read(paths, monkeypatch):
    (folder, source), values, reads = paths, decaying(1000, 8), []
    write_array(source, values[:850], (100, 8))
    update(folder, source, K3)
    append(source, values[850:])
    copy = ZarrReader._copy
    monkeypatch.setattr(
        ZarrReader, "_copy", lambda s, at, *a: (reads.append(at.place), copy(s, at, *a))
    )
    update(folder, source)
    assert sorted(reads) == [(8, 0), (9, 0)]
    assert "No new samples" in update(folder, source).title
    assert len(history(folder)) == 2


@pytest.mark.parametrize("solver", ["auto", "incremental"])
@pytest.mark.slow
def test_data_too_wide_for_an_exact_summary_is_updated_exactly(paths, solver):
    (folder, source), values = paths, decaying(400, 4200)
    values += 1e-3 * np.random.default_rng(0).standard_normal(values.shape)
    write_array(source, values[:300], (50, 4200))
    update(folder, source, K3 | {"solver": solver}, check=False)
    append(source, values[300:])
    update(folder, source)
    pca = load(folder)
    assert (resolve(folder) + "/summary" in map(str, folder.glob("*/summary"))) == (
        solver != "auto"
    )
    assert pca.passes_ == 1 or solver == "auto"
    assert_exact(pca, values)
    errors = abs(pca.explained_variance_ / exact_variances(values)[:3] - 1)
    assert (errors <= pca.error_estimate_ + 1e-12).all()


@pytest.mark.slow
def test_options_are_reused_and_conflicts_refused(paths, command):
    (folder, source), values = paths, decaying(90, 6)
    write_array(source, values[:60], (20, 6))
    assert command("update", folder, source, "-k", 2, "--standardize").returncode == 0
    append(source, values[60:])
    for options in (["-k", 3], ["--no-center"], ["--sample-weight", "w"]):
        done = command("update", folder, source, *options)
        assert (done.returncode, "conflicts" in done.stderr) == (2, True)
    done = command("update", folder, source, "-k", 2, "--memory-limit", "8GiB")
    assert "Version 2" in done.stdout
    assert_exact(load(folder), values, standardize=True)
    assert command("update", folder, source, "-k", 3, "--refit").returncode == 0
    assert load(folder).n_components_ == 3
    assert_exact(load(folder), values, standardize=True)
    past = json.loads(command("info", folder, "--json").stdout)["history"]
    assert [(v["version"], v["added"]) for v in past] == [(1, 60), (2, 30), (3, 90)]
    assert "3 of 3 versions" in command("info", folder).stdout
    assert command("transform", folder, source, folder.parent / "s.zarr").returncode == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "ppca"], "Only pca can be updated"),
        (["-k", 40], "more than the data can give"),
        (["--keep", 0], "keep='0'"),
        (["--no-check", "--hold-on-drift"], "needs the check"),
    ],
)
def test_bad_options_are_named_and_write_nothing(paths, command, options, message):
    folder, source = paths
    done = command("update", folder, write_array(source, decaying(30, 5), (10, 5)), *options)
    assert (done.returncode, folder.exists()) == (2, False)
    assert message in done.stderr


@pytest.mark.slow
def test_a_sparse_store_grows_too(paths):
    (folder, source), values = paths, decaying(200, 15)
    values = (values - values.mean(axis=0)).clip(0)
    for rows in (120, 200):
        anndata.AnnData(scipy.sparse.csr_matrix(values[:rows])).write_zarr(source)
        update(folder, source, K3)
    assert [version.facts["added"] for version in history(folder)] == [120, 80]
    assert_exact(load(folder), values)


def test_a_folder_with_other_files_is_never_written_to(paths):
    folder, source = paths
    write_array(source, decaying(30, 5), (10, 5))
    PCA(2).fit(source).save(folder)
    for output, message in [(folder, "not a model folder"), (source / "m", "inside the input")]:
        with pytest.raises(PCADistError, match=message):
            update(output, source)


@pytest.mark.slow
def test_a_version_is_not_overwritten_and_a_lost_one_is_refitted(paths, command):
    (folder, source), values = paths, decaying(60, 6)
    update(folder, write_array(source, values, (20, 6)), K3 | {"standardize": True})
    for output in (resolve(folder), folder / "versions" / "a.zarr"):
        done = command("fit", source, output, "--overwrite")
        assert (done.returncode, "inside the model folder" in done.stderr) == (2, True)
    shutil.rmtree(resolve(folder))
    with pytest.raises(PCADistError, match="--refit"):
        update(folder, source)
    update(folder, source, refit=True)
    assert_exact(load(folder), values, standardize=True)


@pytest.mark.slow
def test_defaults_may_be_named_and_a_refit_takes_options_back(paths, command):
    (folder, source), field = paths, climate_field()
    write_field(source, field, {"time": 12})
    update(folder, source, K3 | {"standardize": True, "anomalies": "month", "weights": "coslat"})
    assert (
        "up to date"
        in command(
            "update", folder, source, "--variable", field.name, "--sample-dim", "time"
        ).stdout
    )
    undone = ["--no-standardize", "--anomalies", "none", "--weights", "none", "--select", "none"]
    before = load(folder)
    assert command("update", folder, source, "--refit", *undone).returncode == 0
    assert_same_model(load(folder), PCA(3).fit(field).align_signs(before))


@pytest.mark.parametrize("rotation", [None, "varimax"])
@pytest.mark.slow
def test_a_mode_keeps_its_sign_through_appends_revisions_and_refits(paths, rotation):
    (folder, source), rng = paths, np.random.default_rng(0)
    # The two largest loadings have opposite signs, and swap their ranks.
    patterns = np.repeat([[1, -0.98, 0, 0], [0.94, -1, 0, 0]], 100, axis=0)
    values = 3 * rng.normal(size=(200, 1)) * patterns + rng.normal(size=(200, 1)) * [0, 0, 1, 0.5]
    method = {"n_components": 2, "rotation": rotation}
    update(folder, write_array(source, values[:100], (50, 4)), method, check=False)
    first = load(folder).components_
    assert PCA(**method).fit(values).components_[0] @ first[0] < -0.99
    append(source, values[100:])
    for change in ("append", "revision", "refit"):
        if change == "revision":
            revise(source, 20, 1.1 * values[20])
        update(folder, source, refit=change == "refit")
        pca, scores = load(folder), xr.open_zarr(resolve(folder)).scores
        assert (np.sum(pca.components_ * first, axis=1) > 0.99).all()
        scored = {"append": values[100:], "revision": 1.1 * values[20:21], "refit": values[100:]}
        np.testing.assert_allclose(scores[-100:], pca.transform(scored[change]), atol=1e-9)
