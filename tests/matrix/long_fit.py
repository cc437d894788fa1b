"""A small fit of many passes that is taken for a long one. As a script, it is killed on the way.

python -m tests.matrix.long_fit SOURCE SCRATCH BLOCKS [SCHEDULER]
"""

import os
import signal
import sys
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest import mock

from distributed import Client

from pca_dist import PCA
from pca_dist.matrix import checkpoints
from pca_dist.matrix.blocks import Blocks
from pca_dist.solvers import planner
from tests.oracles import small_blocks


@contextmanager
def counting_blocks(stop=None, after=None):
    """Yields the list of the blocks that passes compute. A block takes a second on the clock of the
    checkpoints, none is kept in memory, and `stop` is called after so many."""
    blocks, reduced, of, routes = [], Blocks._reduced, Blocks.of, planner._routes

    def counted(self, numbers, *arguments):
        if after is not None and len(blocks) + len(numbers) > after:
            stop()
        blocks.extend(numbers)
        return reduced(self, numbers, *arguments)

    def unkept(matrix, needs):
        made = of(matrix, needs)
        return replace(made, plan=replace(made.plan, kept=0))

    def by_rows(*arguments):
        return [(s, staged) for s, staged in routes(*arguments) if s.by_rows and not staged]

    clock = mock.Mock(wraps=checkpoints.time, monotonic=lambda: float(len(blocks)))
    with (
        small_blocks(2**13),
        mock.patch.object(Blocks, "_reduced", counted),
        mock.patch.object(Blocks, "of", unkept),
        mock.patch.object(planner, "_routes", by_rows),
        mock.patch.object(checkpoints, "time", clock),
    ):
        yield blocks


def fit(source, scratch, address=None, n_components=4, **options):
    with Client(address) if address else nullcontext():
        return PCA(n_components, solver="randomized", scratch=scratch, **options).fit(source)


if __name__ == "__main__":
    source, scratch, blocks, *address = sys.argv[1:]
    with counting_blocks(lambda: os.kill(os.getpid(), signal.SIGKILL), int(blocks)):
        fit(source, scratch, *address)
