"""A source, a step and a method are each one file and one line, added to a copy of the package."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import pca_dist

pytestmark = pytest.mark.slow

METHOD = '"top-features": "toy_method:TopFeatures",'
# Each toy, the file that registers its kind, the list there, and the line to add to it.
TOYS = [
    ("toy_source", "sources/formats/files.py", "FILE_FORMATS = [\n", '"toy_source:open_file",'),
    ("toy_step", "preprocess/steps.py", "_REGISTERED = [\n", '"toy_step:Arcsinh",'),
    ("toy_method", "estimators/methods.py", "_REGISTERED = {\n", METHOD),
]
IN_PYTHON = """
import numpy, pca_dist
from pca_dist.estimators.toy_method import TopFeatures
TopFeatures(2, steps={"name": "arcsinh", "cofactor": 2}).fit("x.toy").save("python.zarr")
numpy.save("scores.npy", pca_dist.load("python.zarr").transform("x.toy"))
"""


def test_each_toy_works_from_python_and_the_command_and_after_loading(tmp_path):
    package = shutil.copytree(Path(pca_dist.__file__).parent, tmp_path / "pca_dist")
    for toy, registry, opening, line in TOYS:
        shutil.copy(Path(__file__).with_name(f"{toy}.py"), (package / registry).parent)
        text = (package / registry).read_text()
        (package / registry).write_text(text.replace(opening, opening + line))
    values = np.random.default_rng(0).standard_normal((50, 4)) * [1, 30, 2, 9]
    (tmp_path / "x.toy").write_bytes(b"TOYROWS:" + np.int64(4).tobytes() + values.tobytes())

    def python(*arguments):
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True)

    def expected(cofactor):
        changed = np.arcsinh(values * cofactor / np.abs(values).max(axis=0))
        chosen = changed[:, np.argsort(-changed.var(axis=0))[:2]]
        return chosen - chosen.mean(axis=0)

    python("-c", IN_PYTHON)
    np.testing.assert_allclose(np.load(tmp_path / "scores.npy"), expected(2))
    options = ["--method", "top-features", "--step", "arcsinh", "-k2"]
    python("-m", "pca_dist", "fit", "x.toy", "fit.zarr", *options)
    python("-m", "pca_dist", "transform", "fit.zarr", "x.toy", "new.zarr")
    for result in ("fit.zarr", "new.zarr"):
        np.testing.assert_allclose(xr.open_zarr(tmp_path / result).scores, expected(5))
