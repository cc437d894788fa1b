"""Icechunk repositories: `repository`, or `repository@version`, and then perhaps `/group`.

A version is a branch, a tag or a snapshot. It is turned into a snapshot once, so that a job reads
one state of the data, whatever is committed meanwhile.
"""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from pca_dist.errors import NotFoundError, StoreError, require
from pca_dist.sources.formats import zarr_stores
from pca_dist.sources.locations import filesystem, is_remote, join, parents, split
from pca_dist.sources.source import Field, Source, regular_edges
from pca_dist.sources.stamps import Stamps, stamp_of

_PINNED = re.compile(r"(.*)@([0-9A-HJKMNP-TV-Z]{20})(?:[/\\](.*))?")
_MOST_GROUPS = 4  # how far below a repository a location is looked for


def pinned(location: str) -> str | None:
    """The location with its snapshot, or None if it leads into no repository."""
    for around in itertools.islice((location, *parents(location)), 1 + _MOST_GROUPS):
        name, _, version = split(around)[1].rpartition("@")
        choices = [(around, "main"), (join(split(around)[0], name), version)]
        for root, version in choices[: 2 if name else 1]:
            if _is_repository(root):
                return f"{root}@{_snapshot(root, version)}{location[len(around) :]}"
    return None


def is_pinned(location: str) -> bool:
    """Whether this is a location that `pinned` gave."""
    return bool((match := _PINNED.fullmatch(location)) and _is_repository(match[1]))


def open_pinned(location: str, variables: Sequence[str] | None) -> Source:
    root, snapshot, group = _PINNED.findall(location)[0]
    store = _repository(root).readonly_session(snapshot_id=snapshot).store
    return zarr_stores.open_store(store, group.replace(os.sep, "/"), variables, location)


def with_changes_since(source: Source, earlier: str) -> Source:
    """A snapshot whose chunks have the stamp 0, unless they were written since an `earlier` one.
    If that is no ancestor, or has expired, they have no stamps."""
    before, now = _PINNED.fullmatch(earlier), _PINNED.fullmatch(source.location or "")
    if not (before and now) or before.group(1, 3) != now.group(1, 3):
        return source
    repository, written = _repository(now[1]), {}
    try:
        if before[2] != now[2]:
            diff = repository.diff(from_snapshot_id=before[2], to_snapshot_id=now[2])
            written = diff.updated_chunks | dict.fromkeys(diff.new_arrays)
    except require("icechunk", "icechunk", "Reading Icechunk").IcechunkError:
        return source
    store = repository.readonly_session(snapshot_id=now[2]).store
    node = zarr.open(store, mode="r", path=(now[3] or "").replace(os.sep, "/"))

    def stamped(field: Field) -> Field:
        array = node.get(str(field.name)) if isinstance(node, zarr.Group) else node
        if not isinstance(array, zarr.Array) or array.shape != field.shape:
            return field  # it is put together from other arrays
        if (chunks := written.get(array.name, [])) is None:
            return field
        edges = tuple(map(regular_edges, array.shape, array.shards or array.chunks))
        values = np.zeros([len(along) - 1 for along in edges], np.uint64)
        places = np.array(chunks, int).reshape(-1, array.ndim)
        values[tuple(places[(places < values.shape).all(axis=1)].T)] = stamp_of(0, now[2])
        return replace(field, stamps=Stamps(edges, values))

    return replace(source, fields=tuple(map(stamped, source.fields)))


def _is_repository(location: str) -> bool:
    system, path = filesystem(location)
    markers = ("refs/branch.main/ref.json", "repo")  # in the first and the second format
    has_marker = any(system.isfile(f"{path}/{marker}") for marker in markers)
    return has_marker and bool(system.isdir(f"{path}/snapshots"))


def _snapshot(root: str, version: str) -> str:
    repository = _repository(root)
    if version in (branches := repository.list_branches()):
        return str(repository.lookup_branch(version))
    if version in (tags := repository.list_tags()):
        return str(repository.lookup_tag(version))
    if _PINNED.fullmatch(f"@{version}"):
        return version
    raise NotFoundError(
        f"The repository {root} has no branch, tag or snapshot {version!r}. Choose one of "
        f"{', '.join(sorted(branches | tags)[:20])}."
    )


def _repository(root: str) -> Any:
    library = require("icechunk", "icechunk", "Reading Icechunk")
    if "ICECHUNK_LOG" not in os.environ:
        library.set_logs_filter("error")  # its warning about local folders concerns writers
    if not is_remote(root):
        return library.Repository.open(library.local_filesystem_storage(root))
    system, path = filesystem(root)
    bucket, _, prefix = path.partition("/")
    if "s3" in system.protocol:
        # With what s3fs was told, so that one setting serves every format.
        endpoint = system.endpoint_url or os.environ.get("AWS_ENDPOINT_URL")
        storage = library.s3_storage(
            bucket=bucket,
            prefix=prefix,
            region=os.environ.get("AWS_REGION") or system.s3.meta.region_name,
            endpoint_url=endpoint,
            allow_http=str(endpoint).startswith("http:"),
            force_path_style=endpoint is not None,
            **{"anonymous" if system.anon else "from_env": True},
        )
        return library.Repository.open(storage)
    raise StoreError(
        f"An Icechunk repository is opened from a folder or from S3, and not from {root}. In "
        "Python, pass the store of a read-only session."
    )
