"""Flows write the same formats as the command."""

import numpy as np
import pandas as pd

from pca_dist import PCA
from pca_dist.config import make_config
from tests.oracles import climate_field, write_field


def test_flows_write_netcdf_with_its_report_and_a_table_without(tmp_path, prefect_client):
    from pca_dist.flows import run_flow

    field, model = climate_field(), str(tmp_path / "eofs.nc")
    job = {"source": str(write_field(tmp_path / "x.zarr", field)), "cluster": "threads"}
    fitted = run_flow(make_config(job | {"output": model, "method": {"n_components": 2}}))
    assert fitted.facts["report"] == str(tmp_path / "eofs.html")
    check = {"job": "monitor", "model": model, "output": str(tmp_path / "check.parquet")}
    assert "report" not in run_flow(make_config(job | check)).facts
    expected = PCA(2).fit(field).score_dataset(field).q
    np.testing.assert_allclose(pd.read_parquet(check["output"]).q, expected, rtol=1e-6)
