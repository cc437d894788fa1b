"""Local chunks and shards are decoded without Zarr, to the values that Zarr gives."""

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, GzipCodec, ZstdCodec

from pca_dist.errors import StoreError
from pca_dist.sources.formats.zarr_reader import ZarrReader

VALUES = np.random.default_rng(0).standard_normal((23, 10, 7)).astype("f4")
CODECS = {"raw": None, "zstd": ZstdCodec(), "gzip": GzipCodec(), "blosc": BloscCodec()}
LAYOUTS = {
    **{name: {"compressors": codec} for name, codec in CODECS.items()},
    **{f"{name} shards": {"compressors": c, "shards": (8, 10, 4)} for name, c in CODECS.items()},
    "index first": {"shards": {"shape": (8, 10, 4), "index_location": "start"}},
    "format 2 zlib": {"compressors": numcodecs.Zlib(), "zarr_format": 2},
    "format 2 gzip": {"compressors": numcodecs.GZip(), "zarr_format": 2},
}


def stored(path, layout):
    return zarr.create_array(path, data=VALUES, chunks=(4, 5, 4), **LAYOUTS[layout])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_region_is_read_without_zarr(tmp_path, monkeypatch, layout):
    reader, rng = ZarrReader(stored(tmp_path, layout)), np.random.default_rng(1)
    monkeypatch.delattr(zarr.Array, "__getitem__")
    for _ in range(30):
        region = tuple(slice(*np.sort(rng.integers(n + 1, size=2))) for n in VALUES.shape)
        np.testing.assert_array_equal(reader[region], VALUES[region])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_that_is_cut_short_is_an_error(tmp_path, layout):
    array = stored(tmp_path, layout)
    reader, file = ZarrReader(array), tmp_path / array.metadata.encode_chunk_key((1, 0, 0))
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(StoreError, match="Could not read chunk"):
        reader[tuple(slice(0, n) for n in VALUES.shape)]
