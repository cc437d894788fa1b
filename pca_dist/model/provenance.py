"""How a model came about."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import TypedDict

from pca_dist import __version__
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.unwritten import first_and_last


class Provenance(TypedDict):
    """Each key is an attribute of the result."""

    solver: str  # the one that gave the answer
    attempts: list[str]  # all that ran, such as "gram float32"
    passes: int
    source: str
    empty_samples: int  # all NaN, the skipped ones included
    skipped_samples: list[list[int]]  # first and last of each run of samples in absent chunks
    absent_chunks: int  # others, read as the fill value
    versions: dict[str, str]  # empty until the model is saved, since looking them up is slow


def provenance_of(data: Matrix, counted: int, attempts: Sequence[str], passes: int) -> Provenance:
    """The provenance of a fit in which `counted` of the data's samples held values."""
    return Provenance(
        solver=attempts[-1].split()[0],
        attempts=list(attempts),
        passes=passes + data.preliminary_passes,
        source=data.source.location or "",
        empty_samples=data.shape[0] - counted,
        skipped_samples=first_and_last(data.skipped),
        absent_chunks=data.absent_chunks,
        versions={},
    )


def after(earlier: Provenance, counted: int, batch: Provenance) -> Provenance:
    """The provenance of a batch after earlier ones, in which `counted` samples held values."""
    offset = counted + earlier["empty_samples"]
    skipped = [[offset + first, offset + last] for first, last in batch["skipped_samples"]]
    return batch | {
        "empty_samples": earlier["empty_samples"] + batch["empty_samples"],
        "skipped_samples": earlier["skipped_samples"] + skipped,
        "absent_chunks": earlier["absent_chunks"] + batch["absent_chunks"],
    }


@cache
def library_versions() -> dict[str, str]:
    others = ("numpy", "scipy", "dask", "xarray", "zarr")
    return {"pca-dist": __version__} | {name: version(name) for name in others}
