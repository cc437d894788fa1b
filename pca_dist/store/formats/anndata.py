"""A result written into the user's own AnnData, in HDF5 or Zarr.

The draft is a copy that then takes the original's place at once, so a kill leaves the original.
"""

import io
import os
import shutil
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr

from pca_dist.errors import NotFoundError, OutputExistsError, StoreError, require
from pca_dist.linalg.arrays import Array, slabs
from pca_dist.matrix.resources import Resources
from pca_dist.sources.formats.anndata import is_anndata, text
from pca_dist.sources.locations import filesystem, is_remote, resolved, storage_errors, zarr_store
from pca_dist.store import foreign_zarr
from pca_dist.store.annotation import COMPONENTS, FACTS, SCORES, Annotation, places_by_name
from pca_dist.store.drafts import beside, local_draft
from pca_dist.store.file_publishing import FileDestination
from pca_dist.store.files import ROOT, is_file, read_file, remove
from pca_dist.store.formats import npy, zarr_result
from pca_dist.store.formats.table import sample_dims_of

_PATHS = ["/".join(place) for place in (SCORES, COMPONENTS, FACTS)]
# A fit that has no other output keeps its model here, as the bytes of a zipped Zarr result.
_MODEL = "uns/pca/model"
_SLAB_VALUES = 2**20


def is_stored(location: str) -> bool:
    """Whether there is an h5ad file, or AnnData in Zarr, at a location."""
    if location.lower().endswith(".h5ad") and is_file(location):
        return True
    with storage_errors(f"open {location}", is_remote(location)):
        root = read_file(f"{location}/{ROOT}") or read_file(f"{location}/.zattrs")
    return b'"anndata"' in (root or b"") and _is_anndata(location)


def _is_anndata(location: str) -> bool:
    with _opened(location, "r") as root:
        return is_anndata(root) or ("obs" in root and "var" in root and is_file(location))


@contextmanager
def _opened(location: str, mode: Any) -> Iterator[Any]:
    with ExitStack() as stack:
        with storage_errors(f"open {location}", is_remote(location)):
            if is_file(location):
                system, path = filesystem(location)
                file = stack.enter_context(system.open(path)) if is_remote(location) else location
                root = stack.enter_context(require("h5py", "h5ad", "AnnData").File(file, mode))
            else:
                store = zarr_store(location, read_only=mode == "r")
                root = zarr.open_group(store, mode=mode, use_consolidated=False)
        yield root


def _holds(root: Any, collection: str, key: str) -> bool:
    if collection not in root:
        return False
    node = root[collection]  # before version 0.7, an array of records
    return key in (node.dtype.names if hasattr(node, "dtype") else node)


@dataclass(frozen=True)
class AnnDataDestination(FileDestination):
    """An AnnData that exists. `overwrite` is needed only if it holds a PCA already."""

    _copied: list[object] = field(default_factory=list)  # the state that the draft is a copy of

    @classmethod
    def checked(
        cls, output: str | os.PathLike[str], overwrite: bool, inputs: Iterable[str | None] = ()
    ) -> "AnnDataDestination":
        """It may well be the input itself."""
        location = resolved(os.fspath(output))
        if not (is_stored(location) and _is_anndata(location)):
            raise NotFoundError(
                f"There is no AnnData at {location}. A result is added to a file that holds the "
                "cells, so name the source itself, or a copy of it."
            )
        if is_remote(location) and not is_file(location):
            raise StoreError(
                f"The AnnData store {location} cannot be changed in one step in an object store, "
                "so a failure could damage it. Write to a local copy, or to an .h5ad file."
            )
        if not (is_remote(location) or os.access(location, os.W_OK)):
            raise StoreError(f"The AnnData {location} is read-only. Write to a copy of it.")
        destination = cls(location, overwrite)
        destination._refuse_result("")
        return destination

    @contextmanager
    def draft(self) -> Iterator[str]:
        with super().draft() as draft:
            with storage_errors(f"copy {self.location}", is_remote(self.location)):
                self._copied[:] = [self._state()]
                if is_file(self.location):
                    system, path = filesystem(self.location)
                    system.get_file(path, draft)
                else:
                    foreign_zarr.clone(self.location, draft)
            yield draft

    def publish(self, draft: str) -> None:
        if is_file(self.location):
            return super().publish(draft)
        with self._publishing():
            return foreign_zarr.swap(draft, self.location, beside(self.location, "previous"))

    def _state(self) -> object:
        system, path = filesystem(self.location)
        return system.ukey(path) if is_remote(self.location) else foreign_zarr.stamps(path)

    def _foreign_files(self) -> set[str]:
        return set()

    def _refuse_result(self, finding: str) -> None:
        if self._copied and self._copied != [self._state()]:
            raise StoreError(
                f"{self.location} was changed while this run wrote its copy, so it is left as it "
                "is. Run again once its writer has finished."
            )
        with _opened(self.location, "r") as root:
            held = [place for place in (SCORES, COMPONENTS, FACTS) if _holds(root, *place)]
        if held and not self.overwrite:
            raise OutputExistsError(
                f"The output {self.location} already holds {held[0][0]}[{held[0][1]!r}]. Replace "
                "that PCA with --overwrite (in a config or in Python, set overwrite to true)."
            )


def check_names(location: str, *labels: xr.Dataset | None) -> None:
    """Refuse an AnnData that has other cells or genes than these labels name."""
    indexes = {dim: at for each in labels if each is not None for dim, at in each.indexes.items()}
    with _opened(location, "r") as root:
        for dim, what in (("obs", "cells"), ("var", "genes")):
            if dim in indexes:
                places_by_name(indexes[dim], _names(root[dim]), what)


def write(draft: str, datasets: Mapping[str, xr.Dataset], resources: Resources) -> None:
    import anndata

    result = datasets[""]
    with _opened(draft, "r+") as root, ExitStack() as stack:
        if isinstance(root, zarr.Group):
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "zarr v3 autosharding")  # of anndata's next default
            stack.enter_context(writing_zarr_format(root.metadata.zarr_format))
        cells = _names(root["obs"])
        annotation = Annotation.of(result, cells, _names(root["var"]))
        for collection, key in (SCORES, COMPONENTS, FACTS):
            node = root.get(collection)
            if node is None or hasattr(node, "dtype"):  # records have no room for another field
                records = {} if node is None else {name: node[name] for name in node.dtype.names}
                anndata.io.write_elem(root, collection, records)
            if key in root[collection]:
                del root[collection][key]
        _write_scores(root[SCORES[0]], annotation, len(cells), f"{draft}.scores", resources)
        if annotation.components is not None:
            anndata.io.write_elem(root[COMPONENTS[0]], COMPONENTS[1], annotation.components)
        anndata.io.write_elem(root[FACTS[0]], FACTS[1], annotation.facts)
        if "method" in result.attrs:
            model = _zipped(result, f"{draft}.model", resources)
            anndata.io.write_elem(root["/".join(FACTS)], _MODEL.rpartition("/")[2], model)
    if os.path.isdir(draft):
        foreign_zarr.reconsolidate(draft, _PATHS)


def writing_zarr_format(version: int) -> AbstractContextManager[object]:
    """Tell anndata the format of the group that it writes to. Later versions look it up."""
    from anndata import settings

    must_be_told = hasattr(settings, "zarr_write_format")
    return settings.override(zarr_write_format=version) if must_be_told else nullcontext()


def _names(frame: Any) -> pd.Index:
    index = frame.dtype.names[0] if hasattr(frame, "dtype") else frame.attrs["_index"]
    return pd.Index(text(frame[index]))


def _write_scores(
    obsm: Any, annotation: Annotation, cells: int, scratch: str, resources: Resources
) -> None:
    """Write the scores in the order of the cells, with NaN for those that have none."""
    npy.store({scratch: annotation.scores}, resources)
    rows, modes = annotation.rows, annotation.scores.shape[1]
    samples = np.full(cells, -1)
    samples[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    step = min(cells, max(1, _SLAB_VALUES // modes))
    create = obsm.create_array if isinstance(obsm, zarr.Group) else obsm.create_dataset
    dtype = annotation.scores.dtype
    target = create(SCORES[1], shape=(cells, modes), chunks=(step, modes), dtype=dtype)
    target.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
    for part in slabs(cells, step):
        scores = npy.NpyFile(scratch).rows(samples[part], modes)
        target[part] = np.where(samples[part, None] < 0, np.nan, scores)


def _zipped(result: xr.Dataset, scratch: str, resources: Resources) -> Array:
    by_sample = sample_dims_of(result)
    zarr_result.write(scratch, {"": result.drop_dims(by_sample["scores"])}, resources)
    archive = shutil.make_archive(scratch, "zip", scratch)
    remove(scratch)
    return np.fromfile(archive, np.uint8)


@contextmanager
def kept_model(location: str) -> Iterator[str | None]:
    """A temporary Zarr result with the model that a fit left in an AnnData, if there is one."""
    archive = None
    if is_stored(location):
        with _opened(location, "r") as root, storage_errors(f"read {location}"):
            archive = root[_MODEL][:].tobytes() if _MODEL in root else None
    if archive is None:
        yield None
        return
    with local_draft() as folder:
        with storage_errors(f"read the model in {location}"):
            zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
        yield folder
