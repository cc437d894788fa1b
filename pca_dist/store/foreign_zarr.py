"""Change a user's Zarr store on a disk in one step: clone it, change the clone, and swap them."""

import ctypes
import json
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from pca_dist.sources.stamps import file_stamp
from pca_dist.store.files import ROOT, remove, rename

# Of renameat2: relative to the working folder, and exchange the two names.
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def clone(store: str, draft: str) -> None:
    """Copy a store, with hard links where the disk has them. So files of the clone may be deleted
    or added, and never written to."""

    def link(source: str, target: str) -> None:
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)

    shutil.copytree(store, draft, copy_function=link)


def stamps(path: str) -> dict[str, int]:
    """The stamp of a file, or of each file below a folder."""
    below = [os.path.join(at, name) for at, _, names in os.walk(path) for name in names]
    return {file: file_stamp(file) for file in below or [path]}


def reconsolidate(store: str, changed: Sequence[str]) -> None:
    """Bring any consolidated metadata up to date for these paths and their parents. Zarr's own
    function would rewrite every entry, and fails on types that this version does not know."""
    root = Path(store)
    for file in (root / ROOT, root / ".zmetadata"):
        document = json.loads(file.read_bytes()) if file.exists() else {}
        is_v3 = file.name == ROOT
        holder = (document.get("consolidated_metadata") or {}) if is_v3 else document
        if (nodes := holder.get("metadata")) is None:
            continue
        for key in [key for key in nodes if f"{key}/".startswith(tuple(f"{p}/" for p in changed))]:
            del nodes[key]
        names = ROOT if is_v3 else ".z*"
        for path in map(root.joinpath, changed):
            for node in (*path.parent.glob(names), *path.rglob(names)):
                key = (node.parent if is_v3 else node).relative_to(root).as_posix()
                nodes.setdefault(key, json.loads(node.read_bytes()))
        holder["metadata"] = dict(sorted(nodes.items(), key=lambda n: (n[0].count("/"), n[0])))
        file.unlink()  # it is a link to the original's
        file.write_text(json.dumps(document, indent=2))


def swap(draft: str, store: str, aside: str) -> None:
    """Put the draft in the store's place. Linux exchanges two names at once. Elsewhere the store
    lies `aside` between two renames."""
    exchange = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    names = _AT_FDCWD, os.fsencode(draft), _AT_FDCWD, os.fsencode(store)
    if exchange is None or exchange(*names, _RENAME_EXCHANGE) != 0:
        remove(aside)
        rename(store, aside)
        try:
            rename(draft, store)
        except BaseException:
            rename(aside, store)
            raise
        remove(aside)
