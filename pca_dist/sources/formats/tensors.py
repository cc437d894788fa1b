"""Files of named arrays: safetensors and NumPy's .npz, which may hold a SciPy sparse matrix."""

import json
import struct
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import xarray as xr

from pca_dist.errors import DataTypeError, StoreError, require
from pca_dist.linalg.arrays import Array
from pca_dist.sources.file_access import METADATA_BYTES, open_binary, size_of, stamp_at
from pca_dist.sources.formats.arrays import plain_dims, side_by_side
from pca_dist.sources.formats.choice import choose
from pca_dist.sources.formats.compressed import Compressed
from pca_dist.sources.formats.deflated import DeflatedArray
from pca_dist.sources.formats.npy import read_header
from pca_dist.sources.formats.raw import RawArray, truncated
from pca_dist.sources.label_memory import admit_labels
from pca_dist.sources.source import Source

_SMALL_FLOATS = {"BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2"}
_DTYPES = {f"{k.upper()}{8 * n}": f"<{k}{n}" for k in "iuf" for n in (1, 2, 4, 8)} | {"BOOL": "?"}
_MOST_HEADER_BYTES = 10**8  # the format's own limit
_SPARSE_MEMBERS = {"data", "format", "shape"}


def open_safetensors(path: str, signature: bytes, variables: Sequence[str] | None) -> Source | None:
    """Open a header of JSON and the plain arrays after it. The format's library would map the
    whole file into memory, and opens no URL."""
    if not path.lower().endswith(".safetensors"):
        return None
    start, size = 8 + int.from_bytes(signature, "little"), size_of(path)
    if start > _MOST_HEADER_BYTES:
        raise StoreError(f"{path} does not begin as a safetensors file does. Check the path.")
    if start > size:
        raise truncated(path, size, start)
    with open_binary(path) as file:
        header = json.loads(file.read(start)[8:])
    header.pop("__metadata__", None)
    needed = start + max((entry["data_offsets"][1] for entry in header.values()), default=0)
    if needed > size:
        raise truncated(path, size, needed)
    arrays = {
        name: RawArray(path, start + at["data_offsets"][0], tuple(at["shape"]), _dtype(at["dtype"]))
        for name, at in header.items()
    }
    return _from_arrays(arrays, variables)


def _dtype(name: str) -> np.dtype[Any]:
    """The dtype that safetensors calls so, or plain bytes, which are refused if they are chosen."""
    if name in _SMALL_FLOATS:
        library = require("ml_dtypes", "tensors", f"Reading {_SMALL_FLOATS[name]}")
        scalar: type[np.generic] = getattr(library, _SMALL_FLOATS[name])
        return np.dtype(scalar)
    return np.dtype(_DTYPES.get(name, "V1"))


def open_npz(path: str, signature: bytes, variables: Sequence[str] | None) -> Source | None:
    if not path.lower().endswith(".npz"):
        return None
    with open_binary(path, METADATA_BYTES) as file:
        if signature.startswith(b"PK") and not zipfile.is_zipfile(file):
            raise StoreError(f"{path} is truncated: its index is missing. Copy or write it again.")
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            arrays = {m.filename[:-4]: _member(path, file, archive, m) for m in members}
            if arrays.keys() >= _SPARSE_MEMBERS:
                return _from_sparse(
                    path, str(np.load(archive.open("format.npy")).astype(str)), arrays
                )
    return _from_arrays(arrays, variables)


def _member(path: str, file: BinaryIO, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> RawArray:
    with archive.open(info) as stream:
        array = read_header(stream, path)
    # The member follows a header of 30 bytes, which ends with the lengths of two further parts.
    file.seek(info.header_offset + 26)
    start = info.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
    if info.compress_type == zipfile.ZIP_STORED:
        return replace(array, start=start + array.start)
    return DeflatedArray(**vars(array), stream_start=start, checksum=info.CRC, stamp=stamp_at(path))


def _from_sparse(path: str, form: str, arrays: Mapping[str, RawArray]) -> Source:
    """Open what `scipy.sparse.save_npz` wrote."""
    if form not in ("csr", "csc"):
        raise DataTypeError(
            f"{path} holds a sparse matrix in {form} form, which cannot be read in pieces. Save "
            "matrix.tocsr()."
        )
    height, width = map(int, _whole(arrays["shape"]))
    entries = arrays["data"], arrays["indices"], _whole(arrays["indptr"])
    reader = Compressed(*entries, (height, width), by_rows=form == "csr")
    return Source((reader.field(None, plain_dims(reader.shape), arrays["data"].dtype),))


def _from_arrays(arrays: Mapping[str, RawArray], variables: Sequence[str] | None) -> Source:
    """Open the chosen arrays. Vectors with one entry for each sample, such as ids, label them."""
    candidates = [name for name, array in arrays.items() if len(array.shape) > 1]
    names = choose(variables, candidates, list(arrays))
    fields = side_by_side([arrays[name].field(name) for name in names])
    count, *features = fields[0].shape
    labels = {}
    for name, array in arrays.items():
        if array.shape == (count,) and count not in features and array.dtype.kind in "biufMSU":
            admit_labels("sample", count, 2 * array.dtype.itemsize)
            labels[name] = ("sample", _whole(array))
    return Source(fields, xr.Dataset(coords=labels) if labels else None)


def _whole(array: RawArray) -> Array:
    return array[(slice(0, array.shape[0]),)]
