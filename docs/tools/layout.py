"""A MkDocs hook that lays the site out like the repository, with the README as its home page.
One relative link then works both on a git host and on the site."""

from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
# By name, so that no data or secret that lies beside these files is published.
_PUBLISHED = (
    *("README.md", "CHANGELOG.md", "docs/**/*.md", "docs/**/*.png"),
    *("configs/*.yaml", "flows/*.py", "examples/*.py", "examples/*.ipynb"),
    *("deploy/Dockerfile", "deploy/compose.yaml", "deploy/kubernetes/*.yaml"),
)


def on_files(files: Files, config: Any) -> Files:
    theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = [path.relative_to(ROOT) for pattern in _PUBLISHED for path in ROOT.glob(pattern)]
    own = [File(str(path), str(ROOT), config.site_dir, config.use_directory_urls) for path in paths]
    return Files([*theme, *own])
