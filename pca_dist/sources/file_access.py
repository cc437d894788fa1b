"""Read one file, local or at a URL, and notice if it changes meanwhile."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO, TypeVar, cast

from pca_dist.errors import DataError, NotFoundError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.locations import filesystem, is_remote, retrying_at
from pca_dist.sources.readers import Reader, Region
from pca_dist.sources.stamps import file_stamp, listed_stamp

T = TypeVar("T")
METADATA_BYTES = 2**18  # a block that is worth a request, and holds most headers


def open_binary(path: str, block_bytes: int = 0) -> BinaryIO:
    """Open a file to read and seek in. At a URL each read is one request for just its bytes,
    unless `block_bytes` asks for whole blocks to be fetched and kept, as suits metadata."""
    if not is_remote(path):
        return open(path, "rb")
    system, key = filesystem(path)
    if block_bytes:
        return cast(BinaryIO, system.open(key, block_size=block_bytes, cache_type="blockcache"))
    return cast(BinaryIO, system.open(key, cache_type="none"))


def read_into(file: BinaryIO, start: int, out: Array) -> None:
    """Fill an array of bytes from a place in a file."""
    file.seek(start)
    if file.readinto(out.data) < len(out):  # type: ignore[attr-defined]
        raise ValueError("it is truncated")


def size_of(path: str) -> int:
    """The length of a file in bytes."""
    system, key = filesystem(path)
    return int(system.size(key))


def stamp_at(path: str) -> int:
    """The stamp of a file, local or at a URL."""
    if not is_remote(path):
        return file_stamp(path)
    system, key = filesystem(path)
    return listed_stamp(system.info(key))


def has_stamp(path: str, stamp: int) -> bool:
    """Whether a file is still there, and as it was."""
    try:
        return retrying_at("read", path, stamp_at) == stamp
    except NotFoundError:
        return False


def read_unchanged(path: str, stamp: int, read: Callable[[], T]) -> T:
    """Run `read`, naming the file if it fails, and refuse the outcome if the file has changed."""
    try:
        return retrying_at("read", path, lambda _: read())
    finally:
        # After the read, and in place of its failure, of which a change is the true cause.
        if not has_stamp(path, stamp):
            raise DataError(
                f"The file {path} was rewritten while it was being read, or removed. Run again "
                "once its writer has finished."
            )


@dataclass(frozen=True)
class FileReader:
    """A reader of one file whose failures name it, and which refuses it once it has changed."""

    reader: Reader
    path: str
    stamp: int

    def __getitem__(self, region: Region) -> Array:
        return read_unchanged(self.path, self.stamp, lambda: self.reader[region])
