"""A field from an array whose store may lack some of its chunks."""

from dataclasses import replace

import numpy as np

from pca_dist.linalg.arrays import Array
from pca_dist.sources.lost import LostChunkGuard, Suspects
from pca_dist.sources.source import Field


def with_absent_chunks(field: Field, absent: Array, subject: str) -> Field:
    """Note which chunks are absent. If they read as a number, guard against lost ones."""
    if not absent.any():
        return field
    if np.isnan(field.fill):
        return replace(field, absent=absent)
    fill = field.dtype.type(field.fill)
    guard = LostChunkGuard(field.values, field.edges, absent, fill, subject)
    return replace(field, values=guard, absent=absent, suspects=Suspects.of(guard))
