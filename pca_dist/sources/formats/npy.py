"""NumPy's .npy files."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pca_dist.linalg.arrays import Array, slabs
from pca_dist.sources.formats.arrays import plain_dims
from pca_dist.sources.readers import Region
from pca_dist.sources.source import Field, Source

_MAPPED_BYTES = 2**24


def open_file(path: str, signature: bytes, variables: Sequence[str] | None) -> Source | None:
    if not signature.startswith(b"\x93NUMPY"):
        return None
    mapped = np.load(path, mmap_mode="r")
    return Source((Field.of(mapped, None, plain_dims(mapped.shape), _NpyReader(path)),))


@dataclass(frozen=True)
class _NpyReader:
    path: str

    def __getitem__(self, region: Region) -> Array:
        """Maps a few megabytes at a time, since mapped pages count as the process's memory."""
        mapped = np.load(self.path, mmap_mode="r")
        out = np.empty_like(mapped[region], subok=False)
        axis = int(np.argmax(mapped.strides))
        for part in slabs(out.shape[axis], max(1, _MAPPED_BYTES // mapped.strides[axis])):
            index = (slice(None),) * axis + (part,)
            out[index] = np.load(self.path, mmap_mode="r")[region][index]
        return out
