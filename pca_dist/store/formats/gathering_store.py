"""A Zarr store for a fresh draft, which saves most of the requests that writing it would take."""

from zarr.abc.buffer import Buffer
from zarr.abc.store import Store
from zarr.storage import MemoryStore

# Zarr cuts a large array into far larger chunks, so what is gathered is little beside a result.
_SMALL_BYTES = 2**14


class GatheringStore(MemoryStore):
    """Gathers metadata and small chunks, to be written all at once. Large chunks go straight to
    the target, and cannot be read back.

    For each array Zarr asks what exists and writes its parents again, one request after another.
    Here all that is answered from memory.
    """

    def __init__(self, target: Store) -> None:
        self._gathered: dict[str, Buffer] = {}
        super().__init__(self._gathered)
        self._target = target

    async def set(self, key: str, value: Buffer) -> None:  # type: ignore[override]
        is_small = len(value) <= _SMALL_BYTES or key.endswith("zarr.json")
        await (super().set if is_small else self._target.set)(key, value)

    def files(self) -> dict[str, bytes]:
        """What is still to be written, by its name in the target."""
        return {key: value.to_bytes() for key, value in self._gathered.items()}
