"""Deploy configs to a Prefect work pool, whose workers then run them on their schedules.

    prefect work-pool create pca-dist --type process
    python flows/deploy.py --pool pca-dist configs/nightly.yaml
    prefect worker start --pool pca-dist

The workers need pca-dist installed, and must see the configs' paths as this machine does. For a
Docker or Kubernetes pool, name the image built from deploy/Dockerfile with --image.
"""

import argparse

from pca_dist import PCADistError
from pca_dist.flows import deploy

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Deploy configs to a Prefect work pool.")
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--pool", required=True, help="The name of the work pool.")
    parser.add_argument("--image", help="For pools that start containers.")
    arguments = parser.parse_args()
    try:
        print(*deploy(arguments.configs, arguments.pool, arguments.image), sep="\n")
    except PCADistError as error:
        parser.error(str(error))
