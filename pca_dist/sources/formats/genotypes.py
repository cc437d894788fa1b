"""Genotypes as people by variants: how many alternative alleles each has, or NaN for no call."""

from collections.abc import Mapping
from functools import reduce

import numpy as np
import pandas as pd
import xarray as xr

from pca_dist.errors import DataError
from pca_dist.linalg.arrays import Array

DIMS = ("sample", "variant")
COUNTED_ALLELE = "counted_allele"
# What a variant's labels take while they are read: its id, chromosome, position and alleles.
VARIANT_BYTES = 400


def labels(people: Mapping[str, Array], variants: Mapping[str, Array]) -> xr.Dataset:
    """Make the labels. `people` has "sample", and `variants` has "variant", "chromosome",
    "position", "counted_allele" and "other_allele".

    A variant without an id of its own is called chromosome:position:other:counted.
    """
    table = pd.DataFrame(variants)
    unnamed = table[table["variant"].isin([".", ""]) | table["variant"].duplicated(keep=False)]
    parts = [
        unnamed[n].astype(str) for n in ("chromosome", "position", "other_allele", "counted_allele")
    ]
    table.loc[unnamed.index, "variant"] = reduce(lambda left, right: left + ":" + right, parts)
    coords = {
        name: (dim, column.to_numpy(None if column.dtype.kind in "iuf" else object))
        for dim, frame in zip(DIMS, (pd.DataFrame(people), table), strict=True)
        for name, column in frame.items()
    }
    return xr.Dataset(coords=coords)


def check_same_alleles(fitted: xr.DataArray, given: xr.DataArray) -> None:
    """Refuse new data that counts other alleles than the model, which would mirror its calls."""
    if len(others := np.flatnonzero(fitted.to_numpy() != given.to_numpy())):
        ours, theirs = fitted[others[0]], given[others[0]]
        raise DataError(
            f"At {len(others):,} variants the new data counts another allele than the model, first "
            f"at {ours[fitted.dims[0]].item()}: {theirs.item()} for {ours.item()}. Recode it, as "
            "with plink2 --alt1-allele force and the .bim that was fitted."
        )
