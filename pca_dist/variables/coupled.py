"""What the coupled, lagged and complex methods write."""

from pca_dist.variables.output import FEATURES, MODE, SAMPLES, Output

LAG = "window_lag"

OUTPUTS = {
    "squared_covariance_fraction": Output(
        (MODE,),
        "squared covariance fraction",
        "Each mode's share of the squared covariances between two fields, after any whitening.",
    ),
    "correlations": Output(
        (MODE,), "correlation of the scores", "Correlation between the two fields' scores."
    ),
    "permutation_p_value": Output(
        (MODE,), "permutation p-value", "The chance of as strong a mode between unrelated fields."
    ),
    "homogeneous_pattern": Output(
        (MODE, FEATURES),
        "homogeneous pattern",
        "Correlation of each feature with the scores of its own field.",
        signed=True,
    ),
    "heterogeneous_pattern": Output(
        (MODE, FEATURES),
        "heterogeneous pattern",
        "Correlation of each feature with the scores of the other field.",
        signed=True,
    ),
    "prediction_patterns": Output(
        (MODE, FEATURES),
        "prediction patterns",
        "Regression of each prepared feature on the scores of the other field.",
        signed=True,
    ),
    "second_scores": Output(
        (SAMPLES, MODE),
        "scores of the second field",
        "Those of the sample that each one was paired with; NaN if there is none.",
    ),
    "lagged_components": Output(
        (MODE, LAG, FEATURES),
        "lagged components",
        "Unit directions in a window of prepared data.",
        signed=True,
    ),
    "lagged_pattern": Output(
        (MODE, LAG, FEATURES),
        "lagged pattern",
        "Each feature, so many time steps later, regressed on the standardised scores.",
        True,
        signed=True,
    ),
    "lagged_mean": Output(
        (LAG, FEATURES), "mean window", "Subtracted from each window of prepared data."
    ),
    "imaginary_components": Output(
        (MODE, FEATURES),
        "imaginary components",
        "The imaginary part of complex components.",
        signed=True,
    ),
    "amplitude": Output(
        (MODE, FEATURES),
        "amplitude",
        "A complex mode's amplitude at each feature, when its score is of typical size.",
        True,
    ),
    "phase": Output(
        (MODE, FEATURES), "phase", "A complex mode's phase at each feature, in radians."
    ),
    "imaginary_scores": Output(
        (SAMPLES, MODE), "imaginary scores", "The imaginary part of complex scores."
    ),
    "score_amplitude": Output((SAMPLES, MODE), "amplitude in time", "The size of complex scores."),
    "score_phase": Output(
        (SAMPLES, MODE), "phase in time", "The angle of complex scores, in radians."
    ),
}
