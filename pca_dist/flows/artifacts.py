"""A job's summary as Markdown."""

import re

from pca_dist.description import Description


def as_markdown(summary: Description) -> str:
    lines = [f"## {_text(summary.title)}", ""]
    lines += [f"- **{name}**: {_text(value)}" for name, value in summary.facts.items()]
    if summary.table:
        cells = [list(summary.table[0]), *(list(row.values()) for row in summary.table)]
        rows = [list(map(_text, row)) for row in cells]
        rows.insert(1, ["---:"] * len(rows[0]))
        lines += ["", *(f"| {' | '.join(row)} |" for row in rows)]
    return "\n".join(lines)


def _text(value: str) -> str:
    """Paths and names come from users, and must not turn into links, images or HTML."""
    return re.sub(r"[\\`*_\[\]<>|&~#!:@\r\n]", lambda match: f"&#{ord(match[0])};", value)
