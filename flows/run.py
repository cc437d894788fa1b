"""Run a config's flow once: `python flows/run.py configs/fit.yaml`.

Copy this script to call the flow from your own code, or to build its config in Python with
`pca_dist.config.make_config`.
"""

import argparse

from pca_dist import PCADistError
from pca_dist.cli.display import show
from pca_dist.config import read_config
from pca_dist.flows import run_flow

# Dask's worker processes import this file again, so the guard is needed.
if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run a config as a Prefect flow.")
    parser.add_argument("config")
    try:
        show(run_flow(read_config(parser.parse_args().config)))
    except PCADistError as error:
        parser.error(str(error))
