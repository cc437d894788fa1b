"""Prefect flows. Their tasks are the stages of a job; each submits whole Dask graphs."""

import os

# Before Prefect, or Dask would leave its log to Prefect's handler, and no cluster could silence it.
import distributed  # noqa: F401

# Prefect reads these when it is imported, and its embedded server inherits them.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_ENABLED", "true")
# A first start builds a database, which can take longer than Prefect's default of 20 s.
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")

from pca_dist.flows.definitions import (
    FLOWS,
    bootstrap,
    fit,
    monitor,
    regress,
    run_flow,
    transform,
    update,
)
from pca_dist.flows.deployments import deploy, serve

__all__ = [
    "FLOWS",
    "bootstrap",
    "deploy",
    "fit",
    "monitor",
    "regress",
    "run_flow",
    "serve",
    "transform",
    "update",
]
