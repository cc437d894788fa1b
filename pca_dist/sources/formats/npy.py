"""NumPy's .npy files."""

from collections.abc import Sequence
from typing import IO

import numpy as np

from pca_dist.errors import require
from pca_dist.sources.file_access import METADATA_BYTES, open_binary
from pca_dist.sources.formats.raw import RawArray
from pca_dist.sources.source import Source


def open_file(path: str, signature: bytes, variables: Sequence[str] | None) -> Source | None:
    if not signature.startswith(b"\x93NUMPY"):
        return None
    with open_binary(path, METADATA_BYTES) as file:
        array = read_header(file, path)
    field = array.field(None)
    array.check_length()
    return Source((field,))


def read_header(file: IO[bytes], path: str) -> RawArray:
    """Describe the array in a .npy stream."""
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0
    shape, is_fortran, dtype = read(file)
    if dtype == np.dtype("V2"):  # NumPy has no name for bfloat16, and saves it as two bytes
        dtype = np.dtype(require("ml_dtypes", "tensors", "Reading bfloat16").bfloat16)
    return RawArray(path, file.tell(), shape, dtype, "F" if is_fortran else "C")
