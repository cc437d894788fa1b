"""Output: the format that a name stands for, and the place where it is published."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum
from functools import partial

import xarray as xr

from pca_dist.errors import ParameterError, require
from pca_dist.matrix.resources import Resources
from pca_dist.sources.locations import is_remote, normalise, storage_errors
from pca_dist.store.file_publishing import FileDestination
from pca_dist.store.folders import Folder
from pca_dist.store.formats import anndata, csv, netcdf, npy, parquet, tensors, zarr_result
from pca_dist.store.publishing import Destination

Datasets = Mapping[str, xr.Dataset]


class Content(Enum):
    """What a format can hold."""

    RESULT = "a whole result"
    TABLE = "a table with a row for each sample"
    SCORES = "the scores alone"
    AFFINE = "a matrix and an offset"
    ANNOTATION = "scores and components beside the cells"


@dataclass(frozen=True)
class Format:
    suffixes: tuple[str, ...]
    content: Content
    write: Callable[[str, Datasets, Resources], None]
    destination: type[Destination] = FileDestination
    library: tuple[str, str] | None = None  # an optional one, and the extra that brings it


def _text(suffix: str, delimiter: str, compression: str | None = None) -> Format:
    write = partial(csv.write, delimiter=delimiter, compression=compression)
    return Format((suffix,), Content.TABLE, write, library=("pyarrow", "tables"))


# Also for any name whose suffix stands for no format.
ZARR = Format((".zarr",), Content.RESULT, zarr_result.write, Destination)
# Also for a Zarr store that holds AnnData.
ANNDATA = Format(
    (".h5ad",), Content.ANNOTATION, anndata.write, anndata.AnnDataDestination, ("anndata", "h5ad")
)
FORMATS = (
    ZARR,
    Format((".nc", ".nc4"), Content.RESULT, netcdf.write, netcdf.NetCDFDestination, netcdf.LIBRARY),
    Format((".parquet", ".pq"), Content.TABLE, parquet.write, library=("pyarrow", "tables")),
    _text(".csv", ","),
    _text(".tsv", "\t"),
    _text(".csv.gz", ",", "gzip"),
    _text(".tsv.gz", "\t", "gzip"),
    Format((".npy",), Content.SCORES, npy.write),
    Format((".npz",), Content.AFFINE, tensors.write_npz),
    Format((".safetensors",), Content.AFFINE, tensors.write_safetensors, library=tensors.LIBRARY),
    ANNDATA,
)
# What each job can write. Any other, such as `save`, writes only a whole result.
_CONTENTS = {
    "fit": {Content.RESULT, Content.ANNOTATION},
    "monitor": {Content.RESULT, Content.TABLE},
    "transform": set(Content) - {Content.AFFINE},
    "export": set(Content),
}
# These stand for formats that are not written, so a Zarr store of such a name would lie.
_OTHER_SUFFIXES = """
    .arrow .bed .bz2 .cdf .db .feather .gz .grb .grib .grib2 .h5 .h5mu .hdf .hdf5 .htm .html .joblib
    .jpg .json .jsonl .loom .mat .mtx .nc3 .ndjson .netcdf .onnx .orc .pdf .pickle .pkl .png .pt
    .pth .rds .sqlite .svg .tar .tgz .tif .tiff .txt .vcf .xls .xlsx .xml .xz .yaml .yml .zip .zst
"""


def format_named(location: str) -> Format | None:
    """The format that a name promises. None if that is one that pca-dist does not write."""
    name = location.lower()
    named = (each for each in FORMATS if name.endswith(each.suffixes))
    return next(named, None if name.endswith(tuple(_OTHER_SUFFIXES.split())) else ZARR)


@dataclass(frozen=True)
class Output:
    format: Format
    destination: Destination

    @classmethod
    def checked(
        cls,
        path: str | os.PathLike[str],
        job: str,
        overwrite: bool,
        inputs: Iterable[str | None] = (),
    ) -> "Output":
        """Refuse at once, before any work, an output that this job could not publish."""
        location, contents = normalise(path), _CONTENTS.get(job, {Content.RESULT})
        format = format_named(location)
        if format is ZARR and Content.ANNOTATION in contents and anndata.is_stored(location):
            format = ANNDATA
        if format is None or format.content not in contents:
            raise _unsuited(location, format, job, contents)
        if format.library is not None:
            require(*format.library, f"Writing {location}")
        return cls(format, format.destination.checked(location, overwrite, inputs))

    @property
    def location(self) -> str:
        return self.destination.location

    def check_labels(self, *labels: xr.Dataset | None) -> None:
        """Refuse, before any work, samples or features that this output has no place for."""
        if self.format is ANNDATA:
            anndata.check_names(self.location, *labels)

    def draft(self) -> AbstractContextManager[str]:
        """A fresh location to write to. Whatever is left there afterwards is deleted."""
        return self.destination.draft()

    def write(self, draft: str, datasets: Datasets, resources: Resources) -> None:
        """Fill a draft, also one that an earlier try has begun."""
        with storage_errors(f"write {self.location}", is_remote(draft)):
            self.format.write(draft, datasets, resources)

    def publish(self, draft: str) -> None:
        self.destination.publish(draft)

    def save(self, datasets: Datasets, resources: Resources) -> None:
        """Write and publish. A failure leaves an earlier output in place."""
        self.check_labels(datasets[""])
        with self.draft() as draft:
            self.write(draft, datasets, resources)
            self.publish(draft)


def model_folder(path: str | os.PathLike[str], inputs: Iterable[str | None]) -> Folder:
    """Open a model folder for writing. A new one may not be named like a file of some format."""
    folder = Folder.checked(path, inputs)
    if format_named(normalise(path)) is not ZARR and not folder.exists():
        raise ParameterError(
            f"The output {folder.location} is named like a file, and update keeps a folder of "
            "versions. Leave the suffix out, and use export for other formats."
        )
    return folder


def _unsuited(
    location: str, format: Format | None, job: str, contents: set[Content]
) -> ParameterError:
    suffixes = ", ".join(each.suffixes[0] for each in FORMATS if each.content in contents)
    if format is None:
        return ParameterError(
            f"The output {location} is named for a format that pca-dist does not write. End it in "
            f"one of: {suffixes}."
        )
    then = " Then use export for this format." if job in ("fit", "save") else ""
    return ParameterError(
        f"The output {location} would hold {format.content.value}, which {job} does not write. End "
        f"it in one of: {suffixes}.{then}"
    )
