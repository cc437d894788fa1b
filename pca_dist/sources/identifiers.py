"""Which labels are ids or row numbers, and whether any of many labels repeat."""

import re

import numpy as np
import pandas as pd

from pca_dist.linalg.arrays import Array, slabs

# What pandas, R and Dask call an index that had no name.
_UNNAMED = re.compile(r"|Unnamed: 0|__index_level_0__|__null_dask_index__")
_ROW_NUMBER = re.compile(r"index|row(names)?", re.IGNORECASE)
_ID = re.compile(r"(?i:(.*[_. ])?id)|.*[a-z]I[dD]")
_REVISION = re.compile(r"updated|modified|revis(ed|ion)|exported|ingested", re.IGNORECASE)
HASHED_AT_ONCE = 2**16


def is_unnamed(name: str) -> bool:
    return bool(_UNNAMED.fullmatch(name))


def is_row_number(name: str) -> bool:
    """Whether whole numbers under this name only count rows."""
    return is_unnamed(name) or bool(_ROW_NUMBER.fullmatch(name))


def is_id(name: str) -> bool:
    """Whether whole numbers under this name are ids or row numbers, and no measurements."""
    return is_row_number(name) or bool(_ID.fullmatch(name))


def is_revision(name: str) -> bool:
    """Whether a label says when a row was written, which does not make it another sample."""
    return bool(_REVISION.search(name))


def hashes(labels: Array) -> Array:
    """A uint64 for each label. Those of text hold only within this process."""
    if labels.dtype.kind in "biufmM":
        return pd.util.hash_array(labels)
    return np.fromiter(map(hash, labels), np.int64, len(labels)).view(np.uint64)


def repeats_among(keys: Array) -> Array:
    """The keys that equal an earlier one. This sorts them in place."""
    keys.sort()
    return keys[1:][keys[1:] == keys[:-1]]


def is_unique(labels: pd.Series) -> bool:
    """Whether no label repeats. pandas would hold several copies of all the text to find out."""
    if labels.dtype.kind in "biufmM" or labels.empty:
        return bool(labels.is_unique)
    parts = (labels.iloc[rows].to_numpy(object) for rows in slabs(len(labels), HASHED_AT_ONCE))
    return not len(repeats_among(np.concatenate(list(map(hashes, parts)))))
