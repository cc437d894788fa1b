"""What a PCA writes."""

from pca_dist.variables.output import CALENDAR_STEP, FEATURES, MODE, SAMPLES, Output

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
