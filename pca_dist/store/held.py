"""The updates that a model folder has held back. Each has a record in `held/`, which stays."""

import hashlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pca_dist.sources.locations import retrying_at
from pca_dist.sources.requests import concurrently
from pca_dist.store.files import entries, read_file
from pca_dist.store.folders import Folder, Version
from pca_dist.store.records import PARTIAL, write_record

_HELD = "held"


def record_hold(
    folder: Folder,
    latest: Version | None,
    cause: str,
    findings: Mapping[str, Any],
    facts: Mapping[str, str],
) -> None:
    """Note that an update of the `latest` version was held back. A repeated run adds nothing."""
    after = latest.number if latest else 0
    digest = hashlib.sha256(repr((cause, findings.get("checked"))).encode()).hexdigest()[:8]
    record = {"after": after, "cause": cause, "findings": dict(findings), "facts": dict(facts)}
    record["time"] = datetime.now(UTC).isoformat(timespec="seconds")
    write = partial(write_record, contents=json.dumps(record).encode(), exclusive=True)
    retrying_at("write", folder.path(f"{_HELD}/{after:06}-{digest}.json"), write)


def holds(folder: Folder) -> list[dict[str, Any]]:
    """The records of `record_hold`, oldest first."""
    names = retrying_at("list", folder.path(_HELD), entries)
    paths = [folder.path(f"{_HELD}/{name}") for name in names if not name.startswith(PARTIAL)]
    texts = concurrently(lambda path: retrying_at("read", path, read_file), paths)
    records = (json.loads(text) for text in texts if text)
    return sorted(records, key=lambda record: (record["after"], record["time"]))
