"""A fit for each member goes on after it was stopped, as a single fit does."""

import numpy as np
import pytest
import xarray as xr

from pca_dist import PCA, ForEach
from tests.matrix.long_fit import counting_blocks
from tests.matrix.test_checkpoints import files_in, interrupt
from tests.oracles import with_spectrum, write_field

pytestmark = pytest.mark.slow


def test_fits_for_each_member_go_on_from_where_they_stopped(tmp_path, monkeypatch):
    # The test's clock counts blocks, so one fit's would pass for the time of another's saving.
    monkeypatch.setattr("pca_dist.matrix.checkpoints._COST_SHARE", np.inf)
    values = with_spectrum(1 / np.arange(1, 61) ** 0.5, 6000, 60).reshape(4, 1500, 60)
    ensemble = xr.DataArray(values, {"member": range(4)}, ("member", "time", "x"), "v")
    source = write_field(tmp_path / "x.zarr", ensemble, {"member": 1, "time": 250})
    scratch = tmp_path / "scratch"

    def fit():
        return ForEach(PCA(4, solver="randomized", scratch=scratch), "member").fit(source)

    with counting_blocks() as fresh:
        expected = fit().to_dataset()
    with counting_blocks(interrupt, 0.8 * len(fresh)), pytest.raises(KeyboardInterrupt):
        fit()
    with counting_blocks() as again:
        resumed = fit().to_dataset()
    assert 0 < len(again) <= len(fresh) / 3
    xr.testing.assert_equal(resumed.components, expected.components)
    exact = [np.linalg.eigvalsh(np.cov(member.T))[:-5:-1] for member in values]
    np.testing.assert_allclose(resumed.explained_variance, exact, rtol=1e-6)  # the default tol
    assert not files_in(scratch)
