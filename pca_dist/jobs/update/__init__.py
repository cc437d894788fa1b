"""Fold a source's new samples into a model folder, as its next version."""

from pca_dist.jobs.update.job import run

__all__ = ["run"]
