"""PLINK 1 genotypes: a .bed file, with the people in its .fam and the variants in its .bim."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd

from pca_dist.errors import NotFoundError, StoreError, require
from pca_dist.linalg.arrays import Array
from pca_dist.sources.file_access import METADATA_BYTES, open_binary, size_of
from pca_dist.sources.formats import genotypes
from pca_dist.sources.label_memory import admit_labels
from pca_dist.sources.locations import filesystem, is_remote, storage_errors
from pca_dist.sources.readers import Region
from pca_dist.sources.source import Field, Source

_SIGNATURE = b"\x6c\x1b\x01"  # the last byte says that it is stored by variant
_FAM = ["family", "sample", "father", "mother", "sex", "phenotype"]
_BIM = ["chromosome", "variant", "centimorgans", "position", "counted_allele", "other_allele"]


def _library() -> ModuleType:
    return require("bed_reader", "plink", "Reading PLINK files")


@dataclass(frozen=True)
class _Reader:
    path: str
    shape: tuple[int, int]

    def __getitem__(self, region: Region) -> Array:
        if not is_remote(self.path):
            return _decoded(self.path, self.shape, region)
        # The library knows nothing of fsspec, so it gets a .bed of just these variants.
        people, variants = region
        count, step = variants.stop - variants.start, _variant_bytes(self.shape[0])
        with open_binary(self.path) as file, tempfile.TemporaryDirectory() as folder:
            file.seek(len(_SIGNATURE) + step * variants.start)
            (part := Path(folder, "part.bed")).write_bytes(_SIGNATURE + file.read(step * count))
            return _decoded(str(part), (self.shape[0], count), (people, slice(None)))


def _decoded(path: str, shape: tuple[int, int], region: Region) -> Array:
    # Blocks are already read side by side, so the library starts no threads of its own.
    with _library().open_bed(Path(path), *shape, num_threads=1) as file:
        return file.read(region, dtype="float32")


def _variant_bytes(people: int) -> int:
    return -(-people // 4)


def open_file(path: str, signature: bytes, variables: Sequence[str] | None) -> Source | None:
    if not signature.startswith(_SIGNATURE[:2]):
        return None
    _library()
    if not signature.startswith(_SIGNATURE):
        raise StoreError(
            f"{path} is a PLINK 2 file, or an old one that is stored by person. Convert it with "
            "plink2 --make-bed."
        )
    people, variants = _table(path, ".fam", _FAM), _table(path, ".bim", _BIM)
    shape = len(people), len(variants)
    size, needed = size_of(path), len(_SIGNATURE) + _variant_bytes(shape[0]) * shape[1]
    if size != needed:
        raise StoreError(
            f"{path} has {size:,} bytes, and the {shape[0]:,} people of its .fam and {shape[1]:,} "
            f"variants of its .bim need {needed:,}. One of the three is truncated, or they do not "
            "belong together. Copy or write them again."
        )
    if not people["sample"].is_unique:  # an id need only be unique within its family
        people["sample"] = people["family"] + "_" + people["sample"]
    labels = genotypes.labels(people[["sample", "family"]], variants.drop(columns="centimorgans"))
    traits = {n: ("sample", pd.to_numeric(people[n], "coerce").to_numpy()) for n in _FAM[4:]}
    # All the calls of a variant are read together.
    edges = np.array([0, shape[0]]), None
    field = Field(None, genotypes.DIMS, shape, np.dtype(np.float32), edges, _Reader(path, shape))
    return Source((field,), labels.assign(traits))


def _table(bed: str, suffix: str, columns: list[str]) -> pd.DataFrame:
    """Read the .fam or the .bim. Ids stay text as they are written, even 007 and NA."""
    path = os.path.splitext(bed)[0] + suffix
    system, key = filesystem(path)
    if not system.isfile(key):
        raise NotFoundError(
            f"{bed} cannot be read without {path}, which does not exist. Put the .bed, .bim and "
            ".fam files side by side, under one name."
        )
    with storage_errors(f"read {path}"), open_binary(path, METADATA_BYTES) as file:
        lines = sum(part.count(b"\n") for part in iter(lambda: file.read(METADATA_BYTES), b""))
        admit_labels(columns[1], lines, genotypes.VARIANT_BYTES)
        file.seek(0)
        table = pd.read_csv(file, sep=r"\s+", header=None, dtype=object, na_filter=False, quoting=3)
        if table.shape[1] != len(columns) or (table.iloc[:, -1] == "").any():
            raise ValueError(f"each of its lines needs {len(columns)} fields")
        table.columns = columns
        return table.astype({"position": np.int64} if "position" in columns else {})
