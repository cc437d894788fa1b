"""The manual agrees with the product."""

import re
import shlex
from dataclasses import fields
from pathlib import Path

import pytest

from pca_dist import PCA
from pca_dist.config import Config
from pca_dist.variables import OUTPUTS
from tests.oracles import climate_field, write_field

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_readme_examples_run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    write_field("pca-demo/field.zarr", climate_field())
    readme, names = PAGES[0].read_text(), {}
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names)
    assert names["scores"].sizes == {"time": 48, "mode": 3}
    for line in re.findall(r"^pca-dist ((?:plan|fit|report) .*)", readme, re.MULTILINE):
        # This process also holds the test runner, so the README's limit does not suit it.
        arguments = shlex.split(re.sub(r"--memory-limit \S+", "", line), comments=True)
        assert command(*arguments).returncode == 0


def test_every_parameter_key_and_variable_is_described():
    manual = "".join(page.read_text() for page in PAGES)
    names = [*(field.name for field in fields(PCA)), *Config.model_fields, *OUTPUTS]
    assert [name for name in names if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
