"""A job is a config in and a published result out. The command and the flows only wrap this."""

from collections.abc import Callable

from pca_dist.config import Config
from pca_dist.description import Description
from pca_dist.jobs import fit, inference, monitor, transform
from pca_dist.jobs.stages import Stage, directly
from pca_dist.jobs.update import job as update_job

JOBS: dict[str, Callable[[Config, Stage], Description]] = {
    "fit": fit.run,
    "update": update_job.run,
    "transform": transform.run,
    "monitor": monitor.run,
    "regress": inference.run_regress,
    "bootstrap": inference.run_bootstrap,
}


def run_job(config: Config, stage: Stage = directly) -> Description:
    return JOBS[config.job](config, stage)
