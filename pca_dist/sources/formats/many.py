"""Several files, of any format, as one Source."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TypeAlias

import xarray as xr

from pca_dist.errors import DataError, ParameterError, PCADistError
from pca_dist.sources.dimensions import ROW_DIMS
from pca_dist.sources.formats import series
from pca_dist.sources.formats.agreement import Part, check_shared_grid, on_one_epoch
from pca_dist.sources.source import Source

Opener: TypeAlias = Callable[[str, Sequence[str] | None], Source]


def open_many(paths: Sequence[str], variables: Sequence[str] | None, open_one: Opener) -> Source:
    """Open each file, and join those that hold each variable."""
    opened = [(path, s) for path in paths for s in _held(path, variables, open_one, len(paths))]
    labels = on_one_epoch([xr.Dataset() if s.labels is None else s.labels for _, s in opened])
    holders: dict[str | None, list[Part]] = {}
    for (path, source), own in zip(opened, labels, strict=True):
        for field in source.fields:
            holders.setdefault(field.name, []).append(Part(path, field, own))
    _check_variables(holders, variables, paths)
    asked: list[str | None] = [name for name in variables or () if name in holders]
    names = asked or list(holders)
    check_shared_grid([holders[name][0] for name in names])
    joined = [series.joined(holders[name]) for name in names]
    parts = (part.labels.drop_vars([n for n in names if n], errors="ignore") for part in joined)
    merged = xr.merge(parts, compat="override", join="exact")
    unlabelled = not merged.variables and all(source.labels is None for _, source in opened)
    fields = tuple(part.field for part in joined)
    files = {path: stamp for _, source in opened for path, stamp in source.files.items()}
    files = files if all(source.files for _, source in opened) else {}
    return replace(opened[0][1], fields=fields, labels=None if unlabelled else merged, files=files)


def _held(path: str, variables: Sequence[str] | None, open_one: Opener, count: int) -> list[Source]:
    """Those of the variables that a file holds. Archives often give each its own files."""
    with _naming(path):
        try:
            return [open_one(path, variables)]
        except ParameterError:
            if variables is None or count == 1:
                raise
            held = []
            for name in variables if len(variables) > 1 else ():
                with suppress(ParameterError):
                    held.append(open_one(path, [name]))
            return held


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except PCADistError as error:
        if os.path.basename(path) in str(error):
            raise
        raise type(error)(f"In {path}: {error}") from error


def _check_variables(
    holders: dict[str | None, list[Part]], variables: Sequence[str] | None, paths: Sequence[str]
) -> None:
    """Refuse files that lack a variable, unless coordinates say where each file belongs."""
    if variables is None and len(holders) > 1:
        listing = ", ".join(f"{name} in {parts[0].path}" for name, parts in holders.items())
        raise ParameterError(
            f"The source has several variables (it holds: {listing}). Choose with variables= or "
            "--variable, or narrow the glob."
        )
    if None not in holders and (absent := [n for n in variables or () if n not in holders]):
        raise ParameterError(
            f"The source has no variable {absent[0]!r}, in {paths[0]} or any other of its files. "
            "Leave variables out to see those that it holds."
        )
    used = {part.path for parts in holders.values() for part in parts}
    unused = [path for path in paths if path not in used]
    for parts in holders.values():
        if unused and parts[0].field.dims[0] in ROW_DIMS:
            raise DataError(
                f"{unused[0]} lacks some of {list(variables or ())}, which {parts[0].path} holds. "
                "Leave that file out, or write it again."
            )
