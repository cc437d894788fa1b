"""A table of the samples as delimited text, in UTF-8."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import Any

import xarray as xr

from pca_dist.matrix.resources import Resources
from pca_dist.store.formats.table import Table

_SLAB_VALUES = 2**19
# A spreadsheet runs a cell that starts so, quoted or not, unless it is a number or a lone sign.
_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"
_HARMLESS = r"^[+\-](\d*\.?\d+([eE][+\-]?\d+)?)?$"


def write(
    draft: str,
    datasets: Mapping[str, xr.Dataset],
    resources: Resources,
    delimiter: str,
    compression: str | None,
) -> None:
    import pyarrow as pa
    import pyarrow.csv

    table = Table.of(datasets[""], draft, resources)
    labels = {name: (dims, _printable(values)) for name, (dims, values) in table.labels.items()}
    table = replace(table, labels=labels)

    def encoded(rows: slice) -> Any:
        part, text = table[rows], pa.BufferOutputStream()
        names = _inert(pa.array(part.column_names)).to_pylist()
        part = pa.table(list(map(_inert, part.columns)), names)
        options = pyarrow.csv.WriteOptions(include_header=rows.start == 0, delimiter=delimiter)
        pyarrow.csv.write_csv(part, text, options)
        # Gzip's members may follow one another, so each thread packs its own.
        return pa.compress(text.getvalue(), compression) if compression else text.getvalue()

    slabs = table.slabs(_SLAB_VALUES, resources)
    with open(draft, "wb") as file, ThreadPoolExecutor(resources.threads) as pool:
        while wave := list(islice(slabs, resources.threads)):
            file.writelines(pool.map(encoded, wave))


def _printable(labels: Any) -> Any:
    """Labels in a type that Arrow prints as people read it."""
    import pyarrow as pa

    if pa.types.is_dictionary(labels.type):
        labels = labels.cast(labels.type.value_type)
    if pa.types.is_timestamp(labels.type):
        return _iso_dates(labels)
    if pa.types.is_duration(labels.type) or pa.types.is_nested(labels.type):
        return pa.array(labels.to_pandas().astype(str))
    return labels


def _iso_dates(dates: Any) -> Any:
    """Dates without a time of day, or fractions of a second, that none of them has."""
    import pyarrow as pa
    import pyarrow.compute as pc

    def are_whole(unit: str) -> bool:
        instants = dates.cast(pa.timestamp(dates.type.unit))
        return bool(pc.floor_temporal(instants, unit=unit).equals(instants))

    if dates.type.tz is None and are_whole("day"):
        return dates.cast(pa.date32())
    if are_whole("second"):
        dates = dates.cast(pa.timestamp("s", dates.type.tz))
    return dates if dates.type.tz is None else pc.strftime(dates, "%Y-%m-%dT%H:%M:%S%Ez")


def _inert(text: Any) -> Any:
    """Put an apostrophe before any text that a spreadsheet would take for a formula."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if text.type not in (pa.string(), pa.large_string()):
        return text
    runs = pc.and_not(*(pc.match_substring_regex(text, rule) for rule in (_FORMULA, _HARMLESS)))
    if not pc.any(runs).as_py():
        return text
    return pc.if_else(runs, pc.utf8_replace_slice(text, 0, 0, "'"), text)
