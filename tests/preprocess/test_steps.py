"""A model remembers its steps, and makes each exactly once."""

import json

import numpy as np
import pytest
import scipy.sparse
import xarray as xr

from pca_dist import PCA, Monitor, SparsePCA, load, log_normalized
from pca_dist.errors import DataError, ParameterError
from tests.oracles import assert_exact, counts, write_field
from tests.updating import append_field, update

COUNTS = counts()
COUNTS[:, 0] += 1
LOGS = np.log1p(1e4 * COUNTS.astype(float) / COUNTS.sum(axis=1, keepdims=True))
CELLS = xr.DataArray(COUNTS, {"cell": range(300), "gene": range(40)}, name="counts")


@pytest.mark.parametrize("method", [PCA, SparsePCA])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_raw_marked_and_normalized_counts_all_score_alike(tmp_path, method, form):
    method(3).fit(log_normalized(form(COUNTS))).save(tmp_path / "m.zarr")
    model, expected = load(tmp_path / "m.zarr"), method(3).fit_transform(LOGS)
    for new in (form(COUNTS), log_normalized(form(COUNTS)), form(LOGS)):
        np.testing.assert_allclose(model.transform(new), expected, atol=2e-3)
    assert (
        json.loads((tmp_path / "m.zarr/zarr.json").read_text())["attributes"]["format_version"] == 2
    )


def test_a_step_that_is_asked_for_twice_is_made_once():
    assert_exact(PCA(3, steps="counts").fit(log_normalized(log_normalized(COUNTS))), LOGS, 1e-5)


def test_counts_of_another_total_are_refused():
    pca = PCA(3).fit(log_normalized(COUNTS))
    with pytest.raises(DataError, match="Pass the raw data"):
        pca.transform(log_normalized(COUNTS, 1e6))
    with pytest.raises(DataError, match="already log-normalised, to a total of 1e"):
        pca.transform(np.log1p(100 * np.expm1(LOGS)))


def test_sums_run_over_all_genes_whichever_are_selected():
    pca = PCA(3, steps="counts", select={"gene": "0..9"}).fit(CELLS)
    assert_exact(pca, LOGS[:, :10], 1e-5)
    np.testing.assert_allclose(pca.transform(CELLS), PCA(3).fit_transform(LOGS[:, :10]), atol=1e-3)
    with pytest.raises(DataError, match="Pass all the genes"):
        pca.transform(CELLS[:, :11])


def test_a_reconstruction_scores_as_it_is_and_unclear_values_are_refused():
    pca = PCA(3).fit(log_normalized(COUNTS))
    scores = pca.transform(COUNTS)
    np.testing.assert_allclose(pca.transform(pca.inverse_transform(scores)), scores, atol=1e-3)
    with pytest.raises(DataError, match="could be counts or their logarithms"):
        pca.transform(LOGS / 2)


def test_genes_by_cells_are_summed_over_the_genes():
    assert_exact(PCA(3, sample_dims="cell").fit(log_normalized(CELLS.T)), LOGS, 1e-5)


def test_zca_is_undone_without_the_step():
    pca = PCA(whiten="zca").fit(log_normalized(COUNTS))
    np.testing.assert_allclose(pca.inverse_transform(pca.transform(COUNTS)), LOGS, atol=1e-3)


def test_steps_that_contradict_each_other_are_refused():
    with pytest.raises(ParameterError, match="Leave one out"):
        PCA(normalize="counts", target_sum=100).fit(log_normalized(COUNTS))


def test_batches_and_monitors_take_raw_counts():
    pca = PCA(3).partial_fit(log_normalized(COUNTS[:100])).partial_fit(COUNTS[100:])
    assert_exact(pca, LOGS, 1e-5)
    expected = Monitor(PCA(3)).fit(LOGS).check(LOGS)
    check = Monitor(PCA(3)).fit(log_normalized(COUNTS)).check(COUNTS)
    np.testing.assert_allclose(check.q / check.q_limit, expected.q / expected.q_limit, rtol=1e-3)


@pytest.mark.slow
def test_the_command_and_updates_make_the_step(tmp_path, paths, command):
    (folder, source), cells = paths, CELLS.rename(cell="time")
    update(folder, write_field(source, cells[:200]), {"n_components": 3, "steps": "counts"})
    append_field(source, cells[200:])
    update(folder, source)
    assert_exact(load(folder), LOGS, 1e-5)
    assert command("fit", source, tmp_path / "m.zarr", "-k3", "--step", "counts").returncode == 0
    assert command("transform", tmp_path / "m.zarr", source, tmp_path / "s.zarr").returncode == 0
    scores = xr.open_zarr(tmp_path / "s.zarr").scores
    np.testing.assert_allclose(scores, PCA(3).fit_transform(LOGS), atol=2e-3)
