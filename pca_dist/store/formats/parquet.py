"""A table of the samples as one Parquet file."""

import json
from collections.abc import Mapping

import xarray as xr

from pca_dist.matrix.resources import Resources
from pca_dist.store.formats.table import Table

_ROW_GROUP_VALUES = 2**23
_KEPT_ATTRS = ("model", "source", "alpha", "contributors")


def write(draft: str, datasets: Mapping[str, xr.Dataset], resources: Resources) -> None:
    import pyarrow.parquet as pq

    table, attrs = Table.of(datasets[""], draft, resources), datasets[""].attrs
    origin = json.dumps({name: attrs[name] for name in _KEPT_ATTRS if name in attrs})
    schema = table[slice(0, 1)].schema.with_metadata({"pca-dist": origin})
    # Scores are floats with random digits, which neither repeat nor compress.
    packing = dict.fromkeys(table.labels, "snappy")
    with pq.ParquetWriter(
        draft,
        schema,
        compression={name: packing.get(name, "none") for name in schema.names},
        use_dictionary=list(table.labels),
        write_page_checksum=True,
    ) as writer:
        for rows in table.slabs(_ROW_GROUP_VALUES, resources):
            writer.write_table(table[rows])
