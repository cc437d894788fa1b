"""Any steps, on any chunks, by any solver, give one model that scores as the fit did."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from pca_dist import PCA, load
from pca_dist.config import make_config
from pca_dist.jobs import run_job
from tests.oracles import TOL, climate_field, small_blocks, write_field

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
FIELD = (climate_field(120, 5, 6) - 270).assign_coords(enso=("time", RNG.standard_normal(120)))
FIELD += np.linspace(0, 5, 120)[:, None, None] * RNG.random((5, 6))
GAPPY = FIELD.where(RNG.random(FIELD.shape) > np.linspace(0, 0.3, 6))
OPTIONS = {
    "select": st.sampled_from([{"lon": "50..300"}, {"time": "2001.."}]),
    "months": st.sampled_from(["DJF", [3, 4, 5, 6, 7, 8]]),
    "time_mean": st.sampled_from(["season", "year"]),
    "normalize": st.just("l2"),
    "top_features": st.just(14),
    "max_missing": st.just(0.25),
    "missing": st.just("mean"),
    "anomalies": st.just("month"),
    "base_period": st.just("2002..2007"),
    "remove_field_mean": st.just(True),
    "detrend": st.integers(1, 2),
    "regress_out": st.just("enso"),
    "standardize": st.just(True),
    "clip": st.just(2),
    "weights": st.sampled_from(["coslat", "area"]),
}
CHUNKS = st.fixed_dictionaries(
    {"time": st.sampled_from([7, 50, 120]), "lon": st.sampled_from([1, 4, 6])}
)
SOLVERS = st.sampled_from(["auto", "gram", "tsqr", "randomized", "incremental"])


# No shrinking: each example is a whole job, and is short to read as it is.
@settings(max_examples=15, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.fixed_dictionaries({}, optional=OPTIONS), CHUNKS, SOLVERS)
def test_the_training_data_scores_as_was_stored(options, chunks, solver):
    options |= {"standardize": True} if "clip" in options else {}
    # A mean over time needs every step of the period.
    has_gaps = "missing" in options and "time_mean" not in options
    field, method = GAPPY if has_gaps else FIELD, options | {"n_components": 3, "solver": solver}
    with tempfile.TemporaryDirectory() as folder, small_blocks(2**12):
        source, result = write_field(Path(folder, "x.zarr"), field, chunks), Path(folder, "r.zarr")
        paths = {"source": str(source), "output": str(result)}
        run_job(make_config(paths | {"method": method, "cluster": "threads"}))
        stored = xr.open_zarr(result, consolidated=False).scores.load()
        for pca in (PCA(**method).fit(source), load(result)):
            scores = pca.transform(source).sel(time=stored.time)
            np.testing.assert_allclose(scores, stored, atol=1e-8)
    whole = PCA(3, solver="tsqr", **options).fit(field)
    np.testing.assert_allclose(pca.explained_variance_, whole.explained_variance_, 2 * TOL)
    if not has_gaps:  # with them, scores are by least squares on the values present
        variances = (stored**2).sum("time") / (len(stored) - 1)
        np.testing.assert_allclose(variances, pca.explained_variance_, 2 * TOL)
