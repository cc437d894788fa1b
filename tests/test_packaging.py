"""A wheel holds all that it needs, since the other tests run from the checkout."""

import ast
import configparser
import email
import subprocess
import sys
import zipfile
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.scripts import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(*folder.glob("*.whl")) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def record(wheel, name):
    (content,) = (content for path, content in wheel.items() if path.endswith(f"-info/{name}"))
    return content.decode()


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel):
    files = [path for path in (ROOT / "pca_dist").rglob("*") if path.is_file()]
    expected = {p.relative_to(ROOT).as_posix() for p in files if "__pycache__" not in p.parts}
    assert {name for name in wheel if ".dist-info/" not in name} == expected
    entry_points = configparser.ConfigParser()
    entry_points.read_string(record(wheel, "entry_points.txt"))
    assert entry_points["console_scripts"]["pca-dist"] == "pca_dist.cli:main"


def imported_at_the_top(source):
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def test_modules_import_only_what_a_plain_install_requires(wheel):
    metadata = email.message_from_string(record(wheel, "METADATA"))
    requirements = map(Requirement, metadata.get_all("Requires-Dist"))
    required = {canonicalize_name(own.name) for own in requirements if own.marker is None}
    sources = [content for name, content in wheel.items() if name.endswith(".py")]
    imported = {module for source in sources for module in imported_at_the_top(source)}
    providers = packages_distributions()
    assert [
        module
        for module in imported - sys.stdlib_module_names - {"pca_dist", "pyarrow"}
        if required.isdisjoint(map(canonicalize_name, providers[module]))
    ] == []


WITHOUT_PYARROW = """
import sys
sys.modules["pyarrow"] = None
import numpy, pandas, pca_dist.flows, pca_dist.report
from pca_dist.cli import main
frame = pandas.DataFrame(numpy.random.default_rng(0).normal(size=(9, 3)), columns=list("abc"))
pca_dist.PCA(2).fit(frame).save("model.zarr")
frame.to_csv("x.csv")
sys.argv = ["pca-dist", "transform", "model.zarr", "x.csv", "scores.zarr"]
main()
"""


@pytest.mark.slow
def test_the_modules_that_import_pyarrow_are_needed_only_for_table_files(tmp_path):
    line = [sys.executable, "-c", WITHOUT_PYARROW]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, "pca-dist[tables]" in done.stderr) == (2, True), done.stderr
