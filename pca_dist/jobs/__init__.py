"""A job is a config in and a published result out. The command and the flows only wrap this."""

from pca_dist.config import Config
from pca_dist.jobs import fit, transform
from pca_dist.jobs.stages import Stage, directly
from pca_dist.jobs.summary import Summary

JOBS = {"fit": fit.run, "transform": transform.run}


def run_job(config: Config, stage: Stage = directly) -> Summary:
    return JOBS[config.job](config, stage)
