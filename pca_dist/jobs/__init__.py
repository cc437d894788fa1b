"""A job is a config in and a published result out. The command and the flows only wrap this."""

import pkgutil
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from pca_dist.config import Config
    from pca_dist.description import Description
    from pca_dist.jobs.stages import Stage

# By name, so that a command imports only its own job.
JOBS = {
    "fit": "fit:run",
    "update": "update.job:run",
    "transform": "transform:run",
    "monitor": "monitor:run",
    "regress": "inference:run_regress",
    "bootstrap": "inference:run_bootstrap",
}


def run_job(config: "Config", stage: "Stage | None" = None) -> "Description":
    """Run a job. By default its stages are plain calls."""
    from pca_dist.jobs.stages import directly

    run = pkgutil.resolve_name(f"{__name__}.{JOBS[config.job]}")
    return cast("Description", run(config, stage or directly))
