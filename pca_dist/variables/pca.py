"""What a PCA writes."""

from pca_dist.variables.output import CALENDAR_STEP, FEATURES, MODE, SAMPLES, Output

OTHER_MODE = "other_mode"
SCREE_MODE = "scree_mode"
RULE = "rank_rule"
MEASURE = "dimension_measure"
BOUND = "dimension_bound"

OUTPUTS = {
    "components": Output(
        (MODE, FEATURES),
        "principal components",
        "Unit directions in the prepared data, orthogonal unless rotated; NaN where masked.",
        signed=True,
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
    "regression_slopes": Output(
        ("regressor", FEATURES),
        "regression slopes",
        "Each feature's change per unit of a regressor. Only for detrend and regress_out.",
    ),
    "loadings": Output(
        (MODE, FEATURES),
        "loadings",
        "Correlation of each mode's scores with each feature.",
        signed=True,
    ),
    "pattern": Output(
        (MODE, FEATURES),
        "pattern",
        "Each feature regressed on the standardised scores: in the data's units, and unweighted.",
        True,
        signed=True,
    ),
    "feature_variance": Output(
        (FEATURES,), "feature variance", "Variance of each prepared feature."
    ),
    "feature_variance_ratio": Output(
        (FEATURES,),
        "explained share of each feature",
        "Share of each feature's variance that the components explain.",
    ),
    "rotation_matrix": Output(
        (MODE, OTHER_MODE),
        "rotation matrix",
        "Turns the principal loadings into the rotated ones. Only if rotated.",
        signed=True,
    ),
    "mode_correlation": Output(
        (MODE, OTHER_MODE),
        "correlation of modes",
        "Correlations between the rotated scores. Only if rotated.",
        signed=True,
    ),
    "scree": Output(
        (SCREE_MODE,),
        "known variances",
        "Every principal variance that the fit knows, kept or not, before any rotation.",
    ),
    "sampling_error": Output(
        (MODE,), "sampling error", "North's standard error of each principal variance."
    ),
    "effective_sample_size": Output(
        (MODE,), "effective sample size", "The number of independent samples behind each error."
    ),
    "degenerate": Output(
        (MODE,), "degenerate", "Whether a principal mode cannot be told apart from a neighbour."
    ),
    "suggested_components": Output(
        (RULE,), "suggested components", "How many components each rule keeps; 0 for no signal."
    ),
    "suggestion_is_minimum": Output(
        (RULE,), "suggestion is a minimum", "Whether the rule needs more of the spectrum to settle."
    ),
    "dimension_measures": Output(
        (MEASURE, BOUND),
        "dimension measures",
        "Lower and upper bounds, which are equal where the measure is known.",
    ),
    "n_components": Output(
        (), "number of components", "How many modes a fit keeps. Only in a fit for each value."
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
