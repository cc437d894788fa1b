"""The tree along which a pass merges its blocks. Its shape depends on their count alone."""

import math
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Enough tasks that no thread is long idle at the end of a pass.
_TASKS_PER_THREAD = 16
# Here tasks cost nothing to ship, and short ones let an interrupted pass stop soon.
_LOCAL_TASKS = 1024


def fold(numbers: range, leaf: Callable[[range], T | None], merge: Callable[[T, T], T]) -> T:
    """Halve `numbers` until `leaf` answers for a part, and merge the answers in order."""
    if (answer := leaf(numbers)) is not None:
        return answer
    half = 1 << ((len(numbers) - 1).bit_length() - 1)
    return merge(fold(numbers[:half], leaf, merge), fold(numbers[half:], leaf, merge))


def run_length(blocks: int, threads: int, workers: int) -> int:
    """How many blocks one task reads and merges.

    A run is a subtree, so its length changes no result. It bounds the graph, and the summaries
    that travel between workers, however large the data is.
    """
    tasks = _TASKS_PER_THREAD * threads * workers or max(_TASKS_PER_THREAD * threads, _LOCAL_TASKS)
    return 1 << int(math.log2(max(1, blocks // tasks)))
