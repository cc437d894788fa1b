"""Describe what is stored: a result, the output of monitor, or a model folder and its history."""

from typing import Any

from pca_dist.description import Description, details, of_model
from pca_dist.description.checks import findings, of_check
from pca_dist.description.history import of_history
from pca_dist.description.inference import of_inference
from pca_dist.errors import StoreError
from pca_dist.store.results import history, listing, read_model, read_result, resolve


def described(location: str) -> tuple[list[Description], dict[str, Any]]:
    """Describe a location in words, and with every detail as JSON can hold it."""
    root = listing(resolve(location))
    if root and {"replicates", "false_discovery_rate"} & root["attributes"].keys():
        result = read_result(location)[""]
        if inference := of_inference(result):
            return [inference], dict(result.attrs)
    if root and {"alpha", "model"} <= root["attributes"].keys():
        check = read_result(location, ("top_feature", "top_feature_share"))[""]
        return [of_check(check)], check.attrs | findings(check)
    model = read_model(location)[""]  # as it is stored, since estimators are slow to import
    if "method" not in model.attrs:
        raise StoreError(f"{location} holds only scores. Give the result of a fit.")
    try:
        words, facts = [of_model(model, location)], details(model)
    except KeyError as error:
        raise StoreError(f"The result {location} lacks {error}. Fit again.") from error
    if versions := history(location):
        words.append(of_history(versions, location))
        facts["history"] = [version.record for version in versions]
    return words, facts
