"""What users call their samples and features, for summaries and messages."""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import xarray as xr

from pca_dist.sources.dimensions import time_dims

_GRID_DIM = re.compile(r"[nr]?(lat|lon)(itude|gitude)?", re.IGNORECASE)


class Noun(NamedTuple):
    one: str
    many: str

    def counted(self, count: int) -> str:
        return f"{count:,} {self.one if count == 1 else self.many}"


def _regular(word: str) -> Noun:
    return Noun(word, f"{word}s")


class Nouns(NamedTuple):
    sample: Noun = _regular("sample")
    feature: Noun = _regular("feature")

    def shape(self, samples: int, features: int) -> str:
        """Say how large the data is, as in "700 cells by 765 genes"."""
        return f"{self.sample.counted(samples)} by {self.feature.counted(features)}"


GENERIC = Nouns()
# Each format gives its features a dimension of its own.
_BY_DIM: dict[Hashable, Nouns] = {
    "feature": Nouns(_regular("row"), _regular("column")),
    "var": Nouns(_regular("cell"), _regular("gene")),
    "variant": Nouns(Noun("person", "people"), _regular("variant")),
}


def nouns_of(
    sample_dims: Sequence[str], feature_dims: Sequence[str], labels: xr.Dataset | None
) -> Nouns:
    """Choose the words by the data's dimensions. A plain array has no `labels`."""
    if labels is None:
        return GENERIC
    if set(feature_dims) == {"feature"} and "feature" not in labels.indexes:
        return Nouns(_regular("vector"), _regular("dimension"))
    if len(set(feature_dims)) == 1 and feature_dims[0] in _BY_DIM:
        return _BY_DIM[feature_dims[0]]
    is_dated = time_dims(sample_dims, None) == list(sample_dims)
    is_grid = any(map(_GRID_DIM.fullmatch, feature_dims)) or (
        is_dated and {"x", "y"} <= set(feature_dims)
    )
    return Nouns(
        _regular("date") if is_dated else GENERIC.sample,
        _regular("grid cell") if is_grid else GENERIC.feature,
    )


def labels_along(dim: Hashable) -> str:
    """What lies along a dimension: "genes", or else "labels of 'lat'"."""
    return _BY_DIM[dim].feature.many if dim in _BY_DIM else f"labels of {dim!r}"
