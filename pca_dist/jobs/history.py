"""Keep the page of a model folder's history fresh."""

from dataclasses import replace

from pca_dist.description import Description
from pca_dist.errors import PCADistError
from pca_dist.sources.locations import join

HISTORY_PAGE = "history.html"


def with_history(summary: Description, folder: str) -> Description:
    """Write the page into the folder. The update is over, so a failure is only remarked on."""
    from pca_dist.report import write_report  # Matplotlib is slow to import

    try:
        outcome = write_report(folder, join(folder, HISTORY_PAGE), overwrite=True)
    except PCADistError as error:
        outcome = f"not written. {error}"
    return replace(summary, facts=summary.facts | {"history": outcome})
