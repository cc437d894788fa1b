"""What updates and monitoring write."""

from pca_dist.variables.output import FEATURES, MODE, SAMPLES, Output

CONTRIBUTOR = "contributor"
_CORRECTED = "Corrected for the number of drift tests."

OUTPUTS = {
    "t2_limit": Output((SAMPLES,), "T-squared limit", "A larger t2 makes a sample an anomaly."),
    "q_limit": Output((SAMPLES,), "Q limit", "A larger q makes a sample an anomaly."),
    "anomaly": Output((SAMPLES,), "anomaly", "Whether t2 or q exceeds its limit."),
    "top_feature": Output(
        (SAMPLES, CONTRIBUTOR),
        "top feature",
        "The features that add most to an anomaly, as columns of components_; else -1.",
    ),
    "top_feature_share": Output(
        (SAMPLES, CONTRIBUTOR),
        "share of top feature",
        "Their shares of t2 / t2_limit + q / q_limit; NaN if the sample is no anomaly.",
    ),
    "contribution": Output(
        (FEATURES,), "contribution", "Each feature's mean share in the anomalies; 0 without any."
    ),
    "alarm": Output(
        (), "alarm", "Whether there is drift, a stuck or dead sensor, or anomalies beyond chance."
    ),
    "drift": Output((), "drift", "Whether any drift test has a p-value below alpha."),
    "drift_statistic": Output(
        (MODE,), "drift statistic", "Kolmogorov-Smirnov distance of each score from the reference."
    ),
    "drift_p_value": Output((MODE,), "drift p-value", _CORRECTED),
    "drift_effect_size": Output(
        (MODE,), "drift effect size", "Shift of each score's mean, in standard deviations."
    ),
    "q_drift_statistic": Output(
        (), "Q drift statistic", "One-sided Kolmogorov-Smirnov distance of q from the reference."
    ),
    "q_drift_p_value": Output((), "Q drift p-value", _CORRECTED),
    "q_drift_effect_size": Output(
        (), "Q drift effect size", "Shift of the mean of q, in standard deviations."
    ),
    "mean_drift_statistic": Output(
        (), "mean drift statistic", "Hotelling's T-squared of the mean of the scores."
    ),
    "mean_drift_p_value": Output((), "mean drift p-value", _CORRECTED),
    "mean_drift_effect_size": Output(
        (), "mean drift effect size", "Mahalanobis distance of the mean of the scores."
    ),
    "component_angle": Output(
        (MODE,), "component angle", "Degrees from the same mode of the version before."
    ),
    "principal_angle": Output(
        (MODE,), "principal angle", "Degrees between this version's subspace and the one before."
    ),
}
