"""The El Niño notebook."""

import json
import sys

import nbformat
import numpy as np
import pytest
import xarray as xr
from iris_sample_data import path as iris_data
from matplotlib import pyplot
from nbclient import NotebookClient

from tests.scripts import EXAMPLES

pytestmark = pytest.mark.slow

NOTEBOOK = EXAMPLES / "climate_el_nino.ipynb"
# Goes in before the client is closed.
PROBE = """
import json, psutil, urllib.request
processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
sockets = [s for p in processes for s in p.net_connections() if s.status == "LISTEN"]
print(json.dumps({
    "hosts": sorted({s.laddr.ip for s in sockets}),
    "dashboard": urllib.request.urlopen(client.dashboard_link).status,
    "tasks": client.cluster.scheduler.n_tasks,
    "index": index.values.tolist(),
    "fitted": pca.n_samples_,
    "variances": [fit.explained_variance_.tolist() for fit in (pca, rotated)],
}))
"""


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """A kernel of this Python, whichever others the user has registered."""
    path = tmp_path / "kernels/python3/kernel.json"
    path.parent.mkdir(parents=True)
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    path.write_text(json.dumps({"argv": argv, "display_name": "test", "language": "python"}))
    for name in ("JUPYTER_PATH", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)


def nino_34(field):
    box = field.sel(latitude=slice(-5, 5), longitude=slice(190, 240))
    months = box.mean(["latitude", "longitude"]).groupby("time.month")
    return months - months.mean()


def test_the_notebook_is_committed_without_outputs():
    cells = nbformat.read(NOTEBOOK, 4).cells
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


def test_unseen_months_show_the_el_nino_of_2009(kernel, tmp_path):
    notebook = nbformat.read(NOTEBOOK, 4)
    notebook.cells.insert(-1, nbformat.v4.new_code_cell(PROBE))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    *printed, probed = "".join(o.text for o in outputs if o.get("name") == "stdout").splitlines()
    facts = json.loads(probed)
    index = nino_34(xr.load_dataset(f"{iris_data}/ostia_monthly.nc").surface_temperature)
    assert facts["fitted"] == len(index) - 12
    assert np.corrcoef(facts["index"][-12:], index[-12:])[0, 1] > 0.95
    assert printed[-1].endswith("in 2009-12")
    principal, rotated = facts["variances"]
    assert sum(rotated) == pytest.approx(sum(principal))
    assert rotated[0] < principal[0]
    assert (facts["hosts"], facts["dashboard"]) == (["127.0.0.1"], 200)
    assert facts["tasks"] > 0
    assert len(list(tmp_path.glob("climate_*.png"))) == 3
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 3


def test_unseen_winters_of_another_file_show_the_el_nino_of_1997(data, tmp_path, capsys):
    """In this process and without the client, since starting those is most of the cost."""
    cells = [cell.source for cell in nbformat.read(NOTEBOOK, 4).cells if cell.cell_type == "code"]
    field, source = xr.load_dataset(data / "climate/sst_ndjfm_anom.nc").sst, tmp_path / "sst.nc"
    field[::-1].rename(time="valid_time").drop_encoding().to_netcdf(source)
    names = {"SOURCE": source, "VARIABLE": None, "TIME": "valid_time"}
    names |= {"LAST_FITTED": "1995", "OUTPUT": tmp_path}
    exec("\n".join(cell for cell in cells[1:] if "client" not in cell), names)
    pyplot.close("all")
    assert np.corrcoef(names["index"], nino_34(field))[0, 1] > 0.95
    assert capsys.readouterr().out.endswith("in 1998-01\n")
