"""What `regress` and `bootstrap` give. No model holds these."""

from pca_dist.variables.output import FEATURES, MODE, Output

REGRESSION = {
    "slope": Output(
        (MODE, FEATURES), "slope", "The change of each feature for each unit of the scores.", True
    ),
    "pattern": Output(
        (MODE, FEATURES), "pattern", "The change for one standard deviation of the scores.", True
    ),
    "correlation": Output((MODE, FEATURES), "correlation", "Of each feature with the scores."),
    "p_value": Output((MODE, FEATURES), "p-value", "Two-sided, allowing for autocorrelation."),
    "significant": Output(
        (MODE, FEATURES), "significant", "Whether it passes at the mode's false discovery rate."
    ),
    "effective_sample_size": Output(
        (MODE, FEATURES), "effective sample size", "The independent samples behind each p-value."
    ),
    "n_samples": Output((FEATURES,), "samples", "How many have both a value and scores."),
}

_ESTIMATES = {
    "explained_variance": ((MODE,), "explained variance"),
    "explained_variance_ratio": ((MODE,), "explained variance ratio"),
    "components": ((MODE, FEATURES), "component"),
}
BOOTSTRAP = {
    f"{name}{suffix}": Output(dims, f"{words}{end}", description)
    for name, (dims, words) in _ESTIMATES.items()
    for suffix, end, description in (
        ("", "", "The model's own estimate."),
        ("_lower", ", lower end", "Of the confidence interval."),
        ("_upper", ", upper end", "Of the confidence interval."),
    )
} | {
    "congruence": Output(
        (MODE,), "congruence", "The mean cosine between a mode and its match in the replicates."
    )
}
