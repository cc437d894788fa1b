"""One self-contained HTML page about a result."""

import os

import xarray as xr

from pca_dist.description import Description
from pca_dist.description.checks import JOURNAL_SUFFIX
from pca_dist.errors import OutputExistsError, ParameterError
from pca_dist.report.history import history_sections
from pca_dist.report.page import GENERATOR, held_page, page
from pca_dist.sources import locations
from pca_dist.sources.locations import filesystem, is_remote, retrying, storage_errors
from pca_dist.store.drafts import drafting
from pca_dist.store.files import write_file
from pca_dist.store.folders import Folder
from pca_dist.store.publishing import members, root_metadata
from pca_dist.store.results import CHECK, listing, open_lazily, read_model, resolve

__all__ = ["is_report", "write_held_report", "write_report"]


def write_report(
    model_location: str | os.PathLike[str],
    output_html: str | os.PathLike[str],
    overwrite: bool = False,
) -> str:
    """Write a self-contained page about a result. Reads only the result, never its source.

    Parameters
    ----------
    model_location : str or path
        A result, the output of `transform` or `monitor`, or a model folder, for its history and
        its latest version.
    output_html : str or path
        A path or URL that ends in .html.
    overwrite : bool, default False
        Replace an existing file.

    Returns
    -------
    str
        Where the page is.
    """
    location, output = _result_at(model_location), locations.normalise(output_html)
    groups = read_model(location)
    _check_output(output, overwrite, [location, groups[""].attrs.get("source")])
    with storage_errors(f"read the result {location}, which may be damaged", is_remote(location)):
        samples = open_lazily(location)
        folder = Folder(locations.normalise(model_location))
        is_history = (
            "method" in groups[""].attrs and location != folder.location and folder.exists()
        )
        history = history_sections(folder, folder.history()) if is_history else None
        html = page(location, groups, samples, _check_in(location, samples), history)
    _write(output, html)
    return output


def write_held_report(summary: Description, check: xr.Dataset | None, output: str) -> None:
    """Describe an update that was held back, with the check of its samples if there was one."""
    _write(output, held_page(summary, check))


def is_report(location: str) -> bool:
    """Whether there is a page from `write_report` there."""
    system, path = filesystem(location)

    def head() -> bytes:
        return bytes(system.cat_file(path, start=0, end=256)) if system.isfile(path) else b""

    marker = f'name="generator" content="{GENERATOR}"'.encode()
    return marker in retrying(f"read {location}", head, is_remote(location))


def _result_at(given: str | os.PathLike[str]) -> str:
    """Where the result lies. A monitor's table holds too little for a page, but its journal has
    the whole check."""
    location = resolve(given)
    if listing(location) is None and (journal := Folder(location + JOURNAL_SUFFIX)).exists():
        return resolve(journal.location)
    return location


def _check_in(location: str, samples: xr.Dataset) -> xr.Dataset | None:
    if "anomaly" in samples:
        return samples
    return open_lazily(location, CHECK) if CHECK in members(root_metadata(location)) else None


def _check_output(output: str, overwrite: bool, inputs: list[str | None]) -> None:
    # The suffix keeps a slip of the arguments from replacing data, even with --overwrite.
    if not output.lower().endswith((".html", ".htm")):
        raise ParameterError(f"The report is a web page, and {output} is not. End it in .html.")
    for store in filter(None, inputs):
        if locations.is_within(output, store):
            raise OutputExistsError(f"The report {output} would lie inside {store}. Put it beside.")
    system, path = filesystem(output)
    with storage_errors(f"write {output}", is_remote(output)):
        if system.isdir(path):
            raise OutputExistsError(f"{output} is a folder. Give the name of a file.")
        if system.exists(path) and not overwrite:
            raise OutputExistsError(
                f"{output} already exists. Choose another path, or replace it with --overwrite."
            )


def _write(output: str, html: str) -> None:
    """Write the page whole or not at all. An object store's upload is that already."""

    def attempt() -> None:
        if is_remote(output):
            return write_file(output, html.encode())
        with drafting(output) as draft:
            write_file(draft, html.encode())
            return os.replace(draft, output)

    retrying(f"write {output}", attempt, is_remote(output))
