"""The manual agrees with the product: its code runs, and its reference is that of the code."""

import re
import shlex
import shutil

import pytest
from matplotlib import pyplot

from docs.tools import reference
from pca_dist.config import read_config
from pca_dist.demo import planted_field
from pca_dist.variables import OUTPUTS
from tests.oracles import write_field
from tests.scripts import ROOT

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(^<!-- not run: .+ -->\n)?^ *```(\w*)\n((?:.*\n)*?) *```$", re.MULTILINE)


def blocks(page):
    """The language and code of each block, except output and those that say why not to run."""
    found = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [(kind, code) for excuse, kind, code in found if not excuse and kind != "text"]


def named(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture(scope="module")
def demo_folder(tmp_path_factory):
    """The demo's store, with fewer days and a coarser grid."""
    folder = tmp_path_factory.mktemp("demo")
    field = planted_field(days=1096).isel(lat=slice(None, None, 6), lon=slice(None, None, 8))
    write_field(folder / "field.zarr", field)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=named)
def test_the_code_of_a_page_runs(page, demo_folder, command, request, tmp_path, monkeypatch):
    shutil.copytree(demo_folder, tmp_path / "pca-demo")
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(lambda: pyplot.close("all"))
    names = {"__name__": "__main__"}
    for kind, code in blocks(page):
        if re.search(r"pca-dist run |run_flow", code):
            request.getfixturevalue("prefect_client")
        if kind == "python":
            exec(compile(code, named(page), "exec"), names)
        elif kind == "yaml":
            title = re.match(r"# (\S+\.yaml)\n", code)
            config = tmp_path / (title[1] if title else "job.yaml")
            config.write_text(code)
            read_config(config)
        else:
            assert kind == "sh", f"Name the language of this block:\n{code}"
            for line in code.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert program == "pca-dist", f"Say why this is not run: {line}"
                done = command(*arguments)
                assert done.returncode == 0, f"{line}\n{done.stderr}"


def test_the_reference_is_current():
    pages = reference.pages()
    stale = [path.name for path, text in pages.items() if path.read_text("utf-8") != text]
    assert stale == [], "run `make docs`"
    listed = pages[reference.FOLDER / "variables.md"]
    assert [name for name in OUTPUTS if f"| `{name}` |" not in listed] == []


def test_the_readme_leads_to_every_page_and_the_manual_to_every_example():
    readme, examples = PAGES[0].read_text("utf-8"), (ROOT / "docs/examples.md").read_text("utf-8")
    assert [named(page) for page in PAGES[1:] if f"({named(page)})" not in readme] == []
    scripts = [*ROOT.glob("examples/*.py"), *ROOT.glob("examples/*.ipynb")]
    assert [named(script) for script in scripts if f"(../{named(script)})" not in examples] == []
