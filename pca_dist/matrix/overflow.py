"""Overflow: the blocks that an iteration has no room to keep in memory, kept on local disk.

A spill holds the source's values, for any later work. This holds one fit's blocks as its kernels
have left them, so that a pass need not prepare and centre them again.
"""

import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pca_dist.sources.scratch_file import Savings, ScratchFile, Stored


class Overflow:
    """Blocks by their numbers. It serves the threads of one process, and is gone with its fit."""

    def __init__(self, scratch: str | None) -> None:
        self._file, self._savings = ScratchFile(scratch), Savings()
        self._blocks: dict[int, tuple[Stored, ...]] = {}

    def __len__(self) -> int:
        return len(self._blocks)

    def block(self, number: int, make: Callable[[], Any]) -> Any:
        """The block from the file. If it is not there, it is made, and perhaps written."""
        if number in self._blocks:
            outline, *arrays = map(self._file.read, self._blocks[number])
            return pickle.loads(outline.data, buffers=arrays)
        if self._file.is_full:
            return make()
        return self._savings.made(make, partial(self._write, number))

    def _write(self, number: int, block: object) -> None:
        arrays: list[pickle.PickleBuffer] = []  # which are not copied on the way
        outline = pickle.dumps(block, protocol=5, buffer_callback=arrays.append)
        parts = [np.frombuffer(outline, np.uint8), *(np.asarray(array.raw()) for array in arrays)]
        if stored := self._file.write(parts):
            self._blocks[number] = stored
