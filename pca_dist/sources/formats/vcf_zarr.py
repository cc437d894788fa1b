"""VCF-Zarr stores, as bio2zarr and sgkit write them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import zarr

from pca_dist.errors import ParameterError
from pca_dist.linalg.arrays import Array
from pca_dist.sources.coordinates import as_text
from pca_dist.sources.formats import genotypes
from pca_dist.sources.formats.choice import choose
from pca_dist.sources.label_memory import admit_labels
from pca_dist.sources.readers import Reader, Region
from pca_dist.sources.source import Field, Source

_CALLS = "call_genotype"
_PADDING = -2  # after the last allele of a call with fewer than others. -1 is a missing one


def is_vcf_zarr(group: zarr.Group) -> bool:
    return "vcf_zarr_version" in group.attrs or (_CALLS in group and "variant_allele" in group)


def open_group(
    group: Any, variables: Sequence[str] | None, array_field: Callable[[Any, str], Field]
) -> Source:
    """Open the calls, or another number for each call, such as `call_DS`."""
    present = [name for name in group if name.startswith("call_")]
    fields = []
    for name in choose(variables, [_CALLS] if _CALLS in present else present, present):
        field = array_field(group[name], name)
        if name == _CALLS:
            counts = _AlleleCounts(field.values, field.shape[2])
            field = replace(
                field, values=counts, dtype=np.dtype(np.float32), stored_chunk=field.chunk_values
            )
        elif field.shape[2:] not in ((), (1,)):
            raise ParameterError(f"{name!r} has several numbers for each call. Choose {_CALLS!r}.")
        turned = field.transposed(field.dims[1::-1])
        fields.append(replace(turned, dims=genotypes.DIMS, attrs={}))
    admit_labels("variant", fields[0].shape[1], genotypes.VARIANT_BYTES)
    alleles = as_text(group["variant_allele"][:])
    contigs = group["contig_id"][:] if "contig_id" in group else group.attrs["contigs"]
    variants = {
        "variant": as_text(
            group["variant_id"][:] if "variant_id" in group else [""] * len(alleles)
        ),
        "chromosome": as_text(contigs)[group["variant_contig"][:]],
        "position": group["variant_position"][:],
        "counted_allele": np.array([",".join(filter(None, row[1:])) for row in alleles], object),
        "other_allele": alleles[:, 0],
    }
    people = {"sample": as_text(group["sample_id"][:])}
    return Source(tuple(fields), genotypes.labels(people, variants))


@dataclass(frozen=True)
class _AlleleCounts:
    """Counts the alleles of each call that are not the reference. The last axis has length one."""

    calls: Reader
    ploidy: int

    def __getitem__(self, region: Region) -> Array:
        calls = self.calls[*region[:2], slice(0, self.ploidy)]
        counts = np.zeros(calls.shape[:2], np.float32)
        for alleles in np.moveaxis(calls, 2, 0):
            counts += alleles > 0
            np.copyto(counts, np.nan, where=~(alleles >= 0) & (alleles != _PADDING))
        if self.ploidy == 2:  # a haploid call among diploid ones counts double, as in PLINK
            np.multiply(counts, 2, out=counts, where=calls[..., 1] == _PADDING)
        return counts[..., None]
