"""What PCA's relatives write, beyond the variables that they share with it."""

from pca_dist.variables.output import CALENDAR_STEP, FEATURES, MODE, SAMPLES, Output

CLUSTER, LANDMARK, ITERATION = "cluster", "landmark", "iteration"

OUTPUTS = {
    "convergence": Output(
        (ITERATION,),
        "convergence",
        "Mean log-likelihood at each accepted step; for sparse and robust PCA, the step's size.",
    ),
    "log_likelihood": Output((SAMPLES,), "log-likelihood", "Of each sample's observed values."),
    "noise_variance": Output((), "noise variance", "Of each prepared feature, about the model."),
    "imputation_factor": Output(
        (FEATURES,),
        "imputation factor",
        "Widens a filled value's variance for what the fit does not know. Only after gaps.",
    ),
    "seasonal_cycle_variance": Output(
        (CALENDAR_STEP, FEATURES),
        "variance of the seasonal cycle",
        "Of each prepared seasonal mean's error. Only after gaps, with anomalies.",
    ),
    "uniquenesses": Output(
        (FEATURES,), "uniquenesses", "Variance of each prepared feature that no factor explains."
    ),
    "reconstruction_patterns": Output(
        (MODE, FEATURES),
        "reconstruction patterns",
        "Regression of each feature on the scores.",
        signed=True,
    ),
    "cluster_components": Output(
        (CLUSTER, MODE, FEATURES),
        "principal components of each cluster",
        "Orthonormal within a cluster. A mixture stores them under the name components.",
        stored_as="components",
    ),
    "cluster_mean": Output((CLUSTER, FEATURES), "cluster means", "In the prepared data."),
    "cluster_weight": Output((CLUSTER,), "cluster weights", "The share of the samples in each."),
    "cluster_variance": Output((CLUSTER, MODE), "cluster variances", "Along each component."),
    "cluster_noise_variance": Output((CLUSTER,), "cluster noise", "Variance in other directions."),
    "cluster_label": Output(
        (SAMPLES,), "cluster", "The most probable, from 0; -1 if empty.", whole=True
    ),
    "cluster_probability": Output(
        (SAMPLES, CLUSTER), "cluster probabilities", "Posterior probability of each cluster."
    ),
    "landmarks": Output(
        (LANDMARK, FEATURES), "landmarks", "The prepared samples that kernels are taken with."
    ),
    "dual_coefficients": Output(
        (LANDMARK, MODE),
        "dual coefficients",
        "Turn kernels with the landmarks into scores.",
        signed=True,
    ),
    "score_offset": Output(
        (MODE,), "score offset", "Subtracted to centre kernel scores.", signed=True
    ),
}
