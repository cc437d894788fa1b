"""The precision, the blocks and the memory of products with the analysed matrix."""

import math

import numpy as np
from numpy.typing import DTypeLike

from pca_dist.matrix.first_pass import needs_of_moments
from pca_dist.matrix.matrix import Matrix
from pca_dist.matrix.sizing import Blocking, Needs, Plan, cheapest_plan, refusal

_MOST_BATCH_BYTES = 2**28
# A tile of so many values stays in the processor's cache as float64.
TILE_VALUES = 2**17
# A product with fewer lines on either side runs well below the processor's speed.
AMPLE_LINES = 288


def batch_bytes_for(data: Matrix) -> int:
    """The memory to set aside for the vectors of a pass. With more, there are fewer passes."""
    memory = min(data.resources.memory_bytes, data.resources.own_memory_bytes)
    ample = min(memory // 20, _MOST_BATCH_BYTES, 32 * math.prod(data.shape))
    return max(ample, 32 * max(data.shape))


def gram_batch(shape: tuple[int, int], by_rows: bool, itemsize: int, batch_bytes: int) -> int:
    """How many rows of the samples' Gram matrix one pass can make. By rows it holds two batches of
    samples and their products, in the room of the vectors and of the Gram matrix's later factor."""
    samples, features = shape
    if not by_rows:
        return max(1, batch_bytes // (32 * samples))
    return max(1, (3 * batch_bytes + 8 * samples**2) // (itemsize * (2 * features + samples)))


def precision_for(data: Matrix, tol: float) -> type[np.floating]:
    """The float to try first. Float32 halves the time, and its answer is checked."""
    gains = data.dtype == np.float32 and tol >= 1e-6 and math.prod(data.shape) > 4e6
    return np.float32 if gains else np.float64


def plan_products(name: str, data: Matrix, dtype: DTypeLike, held: float, sweeps: int) -> Plan:
    """The plan of a `PreparedMatrix`, while its user holds so many float64 values. It takes row
    blocks, unless the chunks lie across those and column panels read less. Raises if none fits."""

    def cost(plan: Plan) -> float:
        reads = plan.reads
        if plan.needs.blocking == "columns":
            # The first pass keeps no panel, and a panel that cuts chunks decodes many at once.
            reads = (reads + 1) * (4 if data.rereads(plan.grid) > 1 else 1)
        return reads / math.sqrt(plan.threads)

    needs = (_needs(name, data, blocking, dtype, held, sweeps) for blocking in ("rows", "columns"))
    plans = [cheapest_plan(data, each, cost) for each in needs]
    plan = min(plans, key=lambda plan: (max(0, plan.excess_bytes), cost(plan)))
    if plan.excess_bytes > 0:
        raise refusal(data, f"The smallest plan ({name})", plan.excess_bytes)
    return plan


def _needs(
    name: str, data: Matrix, blocking: Blocking, dtype: DTypeLike, held: float, sweeps: int
) -> Needs:
    by_rows, batch, itemsize = blocking == "rows", batch_bytes_for(data), np.dtype(dtype).itemsize
    line, first = data.shape[by_rows], needs_of_moments(name, data, gaps=False)
    if name == "gram":
        sweeps += math.ceil(data.shape[0] / gram_batch(data.shape, by_rows, itemsize, batch))
    return Needs(
        name,
        blocking,
        # A sparse block becomes dense, and the first pass centres a whole panel in float64.
        per_line=line * (itemsize * data.is_sparse + 8 * (not by_rows)),
        per_slab_line=first.per_slab_line * by_rows,
        per_task=first.per_task * by_rows + 32 * TILE_VALUES,
        summary=max(batch / 4, first.summary * by_rows),
        resident=8 * held + 3 * batch + 2 * first.summary + 32 * sum(data.shape),
        sweeps=sweeps,
        centred_itemsize=itemsize,
        # Raw row blocks are let go only once the prepared ones are there.
        kept_per_line=line * (itemsize + data.bytes_per_value * by_rows),
        ample_lines=min(AMPLE_LINES, data.resources.memory_bytes // (256 * line)),
    )
