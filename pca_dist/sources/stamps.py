"""Stamps of a variable's stored files. They show that a file was rewritten, without reading it."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pca_dist.linalg.arrays import Array
from pca_dist.sources.readers import Axes, arranged, picked, with_item

ABSENT = 0  # the stamp of a file that the store lacks
# What fsspec's file systems call the thing that changes when a file is rewritten, best first.
_VERSION_FIELDS = ("ETag", "etag", "generation", "mtime", "LastModified", "modify", "created")
UNSTAMPED = 1  # a file that is there, in a store that cannot tell when it was written
_MIXER = 0x9E3779B97F4A7C15  # odd, so that different times have different products


@dataclass(frozen=True)
class Stamps:
    """One stamp for each of the files that tile a field."""

    edges: tuple[Array, ...]  # for each dimension, where the files begin and end
    values: Array  # uint64, on that grid: `stamp_of` each file, or `ABSENT`

    @classmethod
    def single(cls, shape: tuple[int, ...], stamp: int) -> "Stamps":
        """One stamp for the whole of a field."""
        edges = tuple(np.unique([0, size]) for size in shape)
        return cls(edges, np.full([len(ends) - 1 for ends in edges], stamp, np.uint64))

    @classmethod
    def joined(cls, parts: Sequence["Stamps"], axis: int) -> "Stamps":
        """The stamps of fields that follow each other along an axis, and are alike otherwise."""
        lengths = np.concatenate([np.diff(part.edges[axis]) for part in parts])
        edges = with_item(parts[0].edges, axis, np.append(0, np.cumsum(lengths)))
        return cls(edges, np.concatenate([part.values for part in parts], axis))

    @property
    def digest(self) -> int:
        """One stamp for all the files together."""
        return (
            int(self.values.item()) if self.values.size == 1 else stamp_of(0, self.values.tobytes())
        )

    def selected(self, picks: Sequence[Array]) -> "Stamps":
        """The files that hold these ascending positions along each dimension."""
        ends = [np.searchsorted(pick, edges) for pick, edges in zip(picks, self.edges, strict=True)]
        values = self.values[np.ix_(*(np.diff(along) > 0 for along in ends))]
        return Stamps(tuple(map(np.unique, ends)), values)

    def arranged(self, axes: Axes) -> "Stamps":
        """With dimensions of length one added or dropped."""
        return Stamps(picked(self.edges, axes, np.array([0, 1])), arranged(self.values, axes))


def stamp_of(size: int, version: int | str | bytes) -> int:
    """Digest a file's size with its time of modification, ETag or checksum. Never `ABSENT`."""
    if not isinstance(version, int):
        text = version.encode() if isinstance(version, str) else version
        version = int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")
    return (version * _MIXER + size) % 2**64 or 1


def file_stamp(path: str) -> int:
    """The stamp of a local file, or of the file that a link leads to."""
    status = os.stat(path)
    return stamp_of(status.st_size, status.st_mtime_ns)


def listed_stamp(details: dict[str, Any]) -> int:
    """The stamp of a file whose details fsspec has given."""
    version = next((details[name] for name in _VERSION_FIELDS if details.get(name)), None)
    return UNSTAMPED if version is None else stamp_of(int(details.get("size") or 0), str(version))
