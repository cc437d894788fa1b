"""docs/result-format.md names every attribute and group that a result can have."""

import json
import re

import numpy as np
import pytest

from pca_dist import PCA, ForEach, Monitor
from pca_dist.store.results import resolve
from pca_dist.variables import OUTPUTS
from tests.methods import METHODS
from tests.oracles import climate_field, write_field
from tests.scripts import ROOT
from tests.updating import K3, append_field, update

DOCUMENTED = set(re.findall(r"`([\w/]+)`", (ROOT / "docs/result-format.md").read_text()))


def undocumented(result):
    """Of the root's attributes, and the names, attributes and arrays of the groups."""
    with open(f"{resolve(result)}/zarr.json") as file:
        root = json.load(file)
    names = set(root["attributes"])
    for path, node in root["consolidated_metadata"]["metadata"].items():
        group, _, array = path.rpartition("/")
        if node["node_type"] == "group":
            names |= {path, *node["attributes"]}
        elif group and array not in OUTPUTS and array not in node.get("dimension_names", ()):
            names.add(array)
    return names - DOCUMENTED - {"coordinates"}  # xarray's own


@pytest.mark.parametrize("method", METHODS)
def test_all_that_a_method_saves_is_documented(tmp_path, method):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 12)) + rng.normal(size=(200, 12))
    METHODS[method](n_components=2).fit(values).save(tmp_path / "m.zarr")
    assert not undocumented(tmp_path / "m.zarr")


def test_all_that_a_wrapper_saves_is_documented(tmp_path):
    field = climate_field().rename(lon="m/z")
    Monitor(PCA(2)).fit(field).save(tmp_path / "monitor.zarr")
    ForEach(PCA(2), "m/z").fit(field.fillna(0)[..., :2]).save(tmp_path / "each.zarr")
    assert not undocumented(tmp_path / "monitor.zarr") | undocumented(tmp_path / "each.zarr")


@pytest.mark.slow
def test_all_that_a_job_writes_is_documented(tmp_path, paths, command):
    (folder, source), field = paths, climate_field(120)
    update(folder, write_field(source, field[:96]), K3)
    append_field(source, field[96:])
    update(folder, source)
    names = undocumented(folder)
    for job, inputs in [("fit", [source]), ("transform", paths), ("monitor", paths)]:
        assert command(job, *inputs, tmp_path / f"{job}.zarr").returncode == 0
        names |= undocumented(tmp_path / f"{job}.zarr")
    assert not names
