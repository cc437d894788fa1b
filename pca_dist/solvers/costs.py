"""The planner's model of memory and time. Rates are rough, and only their ratios matter."""

import math
from dataclasses import dataclass

from pca_dist.data.table import Table
from pca_dist.linalg.factor import SLAB_BYTES
from pca_dist.linalg.gram import slab_rows
from pca_dist.linalg.krylov import suits_iteration

# Per core. Reading is priced as from a slow disk, which leans plans towards few passes.
_READ_BYTES_PER_SECOND = 6e8
_FLOPS = {4: 1.4e11, 8: 6e10}
_SYMMETRIC_GAIN = 1.5  # XᵀX runs nearer the peak than a product with a thin matrix
_SPARSE_FLOPS = {4: 8e9, 8: 4e9}
_SECONDS_PER_VALUE = 1e-9  # a sweep through memory
_SECONDS_PER_TASK = 5e-4
_GPU_SPEEDUP = 500  # over one core, in products
_GPU_SERIAL_SPEEDUP = 10  # in factorisations


@dataclass(frozen=True)
class Work:
    """One way to solve, in numbers. Blocks span one side of the matrix and split the other."""

    table: Table
    solver: str
    itemsize: int  # of the arithmetic
    spanned: int
    split: int
    lines: int  # how much of the split side the largest block holds
    blocks: int
    count: int  # components
    groups: int  # seasons and the like, each with a mean of its own
    width: int = 0  # of a Krylov block
    depth: int = 0  # Krylov blocks in the basis
    rank: int | None = None  # of a truncated factor
    on_gpu: bool = False
    carried: int = 0  # columns that go along with each vector of a Krylov basis
    picked: int = 0  # whole lines that are copied to measure persistence
    copied_share: float = 0.0  # of a block's values, which it holds twice

    @property
    def _factor_rows(self) -> float:
        most = math.inf if self.rank is None else 1.5 * self.rank
        return min(1.25 * self.spanned, self.split + self.blocks * self.groups, most)

    @property
    def kept_block_bytes(self) -> int:
        table = self.table
        sparse = table.bytes_per_value * (self.itemsize + 4) / (table.dtype.itemsize + 4)
        per_value = (sparse if table.is_sparse else self.itemsize) * (1 + self.copied_share)
        return int(
            (self.lines * per_value + 8 * (self.groups + 2)) * self.spanned + 24 * self.lines
        )

    @property
    def summary_bytes(self) -> float:
        rows = {"gram": 8 * self.spanned, "randomized": self.itemsize * self.width}
        return self.spanned * (rows.get(self.solver, 8 * self._factor_rows) + 8 * self.groups + 40)

    @property
    def task_bytes(self) -> float:
        """The peak of one task: reading and centring its block, or summarising it."""
        table, values, size = self.table, self.lines * self.spanned, self.spanned
        raw = values * table.bytes_per_value
        if table.is_sparse:
            loading = 5 * raw + 2**25
        elif table.is_read_in_place:
            converted = table.bytes_per_value != self.itemsize
            loading = raw + max(2 * table.chunk_bytes, values * (3 + converted * self.itemsize))
        else:
            loading = max(3 * raw + 2 * table.chunk_bytes, raw + values * (3 + 2 * self.itemsize))
        if self.solver == "gram":
            # A slab is copied if it is sparse, and if float32 proves too rough for it.
            copies = 2 if table.is_sparse else self.itemsize == 4
            scratch = 8 * size * (3 * size + copies * min(self.lines, slab_rows(size)))
        elif self.solver == "randomized":
            scratch = self.width * self.itemsize * (size + 2 * self.lines)
            scratch += (self.groups > 1) * 8 * self.width * size
            scratch += table.is_sparse * (self.width * self.itemsize * 3 * size + int(raw))
        else:
            slab = min(self.lines, max(4 * size, SLAB_BYTES // (8 * size)))
            scratch = int(8 * size * 4 * (slab + self._factor_rows))
        per_line = (48 + 16 * self.groups) * self.lines
        return per_line + max(loading, self.kept_block_bytes + scratch + self.summary_bytes)

    def pass_bytes(self, threads: int, run: int) -> float:
        """Tasks in flight, and summaries that wait in the tree for their partners."""
        levels = math.ceil(math.log2(self.blocks)) + (threads - 1) * math.log2(run)
        waiting = levels * self.summary_bytes
        return min(threads, self.blocks) * self.task_bytes + waiting

    @property
    def resident_bytes(self) -> float:
        """Held by the caller from start to end."""
        basis = min(self.depth * self.width, self.spanned)
        krylov = 8 * basis * (self.spanned + 6 * basis) + self.itemsize * self.width * self.spanned
        # Picked samples as read, as float64, in pairs, and as the pairs' sums and differences.
        extras = 8 * self.carried * (basis + 4 * self.width) + 32 * self.picked * self.spanned
        return krylov + extras + 8 * self.table.shape[1] * (10 + 6 * self.groups)

    @property
    def algebra_bytes(self) -> float:
        """What the caller needs between and after the passes."""
        size, short = self.spanned, min(self.spanned, self._factor_rows)
        if self.solver == "gram":
            solving = 8 * size**2 * (3 if self.count < size / 8 else 6.0)
        elif self.solver == "randomized":
            solving = 8 * size * self.width * 4.0
        else:
            solving = 8 * short * (5 * size + 5 * short)
        return max(solving, self.summary_bytes + 8 * 4 * self.count * self.table.shape[1])

    @property
    def steps(self) -> int:
        """Passes over the blocks that a typical spectrum takes."""
        if self.solver != "randomized":
            return 1
        spare = max(1, self.width - self.count)
        steps = round(min(3.3 + 2.3 * (self.count + 4) / spare, 60))
        return steps + (steps > 5) * max(0, 5 - self.depth)  # many restarts cost steps

    def seconds(self, reads: float, cores: int) -> float:
        table, size, flops = self.table, self.spanned, _FLOPS[self.itemsize]
        values = self.split * size
        stored = values * table.bytes_per_value
        reading = reads * stored * (table.source.lazy / _READ_BYTES_PER_SECOND + 3e-10)
        if self.solver == "randomized":
            if table.is_sparse:
                product = stored / 8 * 4 * self.width / _SPARSE_FLOPS[self.itemsize]
            else:
                product = values * (2.3 * self.width + 200) / flops
            merging = self.blocks * self.width * size * 3 * _SECONDS_PER_VALUE
            parallel = self.steps * (product + merging)
            serial = self.steps * (24 * size * self.width**2 / _FLOPS[8] + 3e-3)
            serial += self.steps * (4 * self.width) ** 3 * 1.2e-10
        else:
            short, sweeps = min(size, self._factor_rows), 9 if table.is_sparse else 0.3
            parallel = values * (short / _SYMMETRIC_GAIN / flops + sweeps * _SECONDS_PER_VALUE)
            serial = short**3 * (5e-11 if self.count < short / 8 else 1.2e-10)
            if self.solver == "gram":
                parallel += self.blocks * size**2 * 4 * _SECONDS_PER_VALUE
                serial = size**3 * (5e-11 if self.count < size / 8 else 1.2e-10)
                if suits_iteration(size, self.count):
                    serial = min(serial, size**2 * (self.count + 24) * 4e-10)
            else:
                parallel += self.blocks * short**2 * size * 2e-10
                serial *= 2
        if self.on_gpu:
            reading *= not table.is_on_gpu
            serial, parallel = serial / _GPU_SERIAL_SPEEDUP, parallel * cores / _GPU_SPEEDUP
        return serial + (reading + parallel) / cores + self.steps * self.blocks * _SECONDS_PER_TASK
