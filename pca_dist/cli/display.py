"""Progress and summaries on a terminal. Users' text is never read as markup or escape codes."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from pca_dist.errors import PCADistError

if TYPE_CHECKING:
    from pca_dist.description import Description


def printable(text: str) -> str:
    """Escape the control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def show(*summaries: "Description") -> None:
    """Print summaries, with a blank line between them."""
    console = Console(markup=False, highlight=False, emoji=False)
    for number, summary in enumerate(summaries):
        console.line(min(number, 1))
        _show(summary, console)


def _show(summary: "Description", console: Console) -> None:
    console.print(printable(summary.title), style="bold")
    if summary.table:
        table = Table(box=box.SIMPLE_HEAD)
        for name in summary.table[0]:
            table.add_column(printable(name), justify="right")
        for row in summary.table:
            table.add_row(*map(printable, row.values()))
        console.print(table)
    width = max(map(len, summary.facts), default=0)
    for name, text in summary.facts.items():
        console.print(f"  {name:<{width}}  {printable(text)}", soft_wrap=True)


@contextmanager
def watching() -> Iterator[None]:
    """Show a bar for the current pass, if on a terminal, and warnings as plain lines."""
    from pca_dist.matrix.progress import reporting_to

    columns = (
        TextColumn("{task.description}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        if not sys.stderr.isatty():
            yield
            return
        with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
            bar = progress.add_task("Starting", total=None)

            def update(stage: str, done: int, total: int) -> None:
                if not done:
                    progress.reset(bar)
                progress.update(bar, description=stage, completed=done, total=total)

            with reporting_to(update):
                yield


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"pca-dist: warning: {printable(str(message))}", file=sys.stderr)


@contextmanager
def without_tracebacks() -> Iterator[None]:
    """Hide the traceback that Prefect logs for each task and flow that fails on bad input. The
    command's one message says it all, and the server still gets the full record."""

    def is_news(record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        return not isinstance(error, PCADistError) and not record.getMessage().startswith(
            "Finished in state Failed"
        )

    handlers = logging.getLogger().handlers
    for handler in handlers:
        handler.addFilter(is_news)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_news)
