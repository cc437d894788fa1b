"""The names that format 1 keeps for itself.

An input dimension with one of these names is renamed, and saved models hold the new name. So this
list never changes, whatever outputs are registered later.
"""

_NAMES = """
    anomaly calendar_step cluster cluster_components cluster_label cluster_mean
    cluster_noise_variance cluster_probability cluster_variance cluster_weight component_angle
    components contribution contributor convergence degenerate dimension_bound dimension_measure
    dimension_measures drift drift_effect_size drift_p_value drift_statistic dual_coefficients
    effective_sample_size error_estimate explained_variance explained_variance_ratio
    feature_variance feature_variance_ratio iteration landmark landmarks loadings log_likelihood
    mean mean_drift_effect_size mean_drift_p_value mean_drift_statistic mode mode_correlation
    n_components noise_variance other_mode principal_angle q q_drift_effect_size q_drift_p_value
    q_drift_statistic q_limit rank_rule reconstruction_patterns rotation_matrix sampling_error
    scale score_offset scores scree scree_mode seasonal_cycle singular_values
    suggested_components suggestion_is_minimum t2 t2_limit top_feature top_feature_share
    uniquenesses weights
"""
RESERVED_NAMES = frozenset(_NAMES.split())
