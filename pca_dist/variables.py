"""The registry of output variables. It feeds Zarr attributes, validation and the docs."""

from dataclasses import dataclass

FORMAT_VERSION = 1

MODE = "mode"
CALENDAR_STEP = "calendar_step"
# These two stand for the user's own dimensions.
FEATURES = "*features"
SAMPLES = "*samples"


@dataclass(frozen=True)
class Output:
    dims: tuple[str, ...]
    long_name: str
    description: str
    in_data_units: bool = False

    @property
    def attrs(self) -> dict[str, str]:
        return {"long_name": self.long_name, "description": self.description}


OUTPUTS = {
    "components": Output(
        (MODE, FEATURES),
        "principal components",
        "Orthonormal directions in the prepared data; NaN where a feature is masked.",
    ),
    "explained_variance": Output(
        (MODE,), "explained variance", "Variance along each component, with divisor n - 1."
    ),
    "explained_variance_ratio": Output(
        (MODE,), "explained variance ratio", "Share of the total variance of the prepared data."
    ),
    "singular_values": Output((MODE,), "singular values", "Singular values of the prepared data."),
    "error_estimate": Output(
        (MODE,), "error estimate", "Estimated relative error of each explained variance."
    ),
    "mean": Output(
        (FEATURES,), "mean", "Subtracted from each feature; NaN where it is masked.", True
    ),
    "scale": Output((FEATURES,), "scale", "Divides each centred feature."),
    "weights": Output((FEATURES,), "weights", "Multiplies each scaled feature. Only if weighted."),
    "seasonal_cycle": Output(
        (CALENDAR_STEP, FEATURES),
        "seasonal cycle",
        "Subtracted besides the mean, by month or day of the year. Only for anomalies.",
        True,
    ),
    "scores": Output((SAMPLES, MODE), "scores", "Each sample in the basis of the components."),
    "t2": Output(
        (SAMPLES,), "Hotelling's T-squared", "Sum of squared scores, each over its variance."
    ),
    "q": Output(
        (SAMPLES,),
        "squared reconstruction error",
        "What the components leave of a prepared sample.",
    ),
}

RESERVED_DIMS = {MODE, CALENDAR_STEP, *OUTPUTS}
