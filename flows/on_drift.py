"""Start a deployment whenever a run finds drift: `python flows/on_drift.py pca-dist-fit/laptop`.

Copy this script for other actions, such as `SendNotification` with a Slack or e-mail block.
"""

import argparse

from pca_dist.flows.definitions import DRIFT_EVENT

# isort: split
from prefect.automations import Automation, EventTrigger, RunDeployment
from prefect.client.orchestration import get_client

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run a deployment on drift.")
    parser.add_argument("deployment", help="As FLOW/DEPLOYMENT.")
    parser.add_argument("--model", default="*", help="Only for this model's path or URL.")
    arguments = parser.parse_args()
    with get_client(sync_client=True) as client:
        deployment = client.read_deployment_by_name(arguments.deployment)
    trigger = EventTrigger(
        expect={DRIFT_EVENT}, match={"prefect.resource.id": f"pca-dist.model.{arguments.model}"}
    )
    action = RunDeployment(source="selected", deployment_id=deployment.id)
    Automation(name=f"{arguments.deployment} on drift", trigger=trigger, actions=[action]).create()
