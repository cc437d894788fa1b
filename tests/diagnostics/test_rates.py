"""The rules for k and North's errors keep their rates: a quick run of their simulation."""

import numpy as np
import pytest

from benchmarks.rank_and_errors import RULES, STRONG, error_ratios, excess_components, record
from tests.diagnostics.test_rules import chosen


@pytest.mark.parametrize("shape", [(200, 10), (100, 500)])
def test_the_simulation_counts_what_each_rule_keeps_when_it_is_asked_for(shape):
    memory = (0.9, 0.9)
    by_name = [chosen(rule, record(shape, memory, STRONG, seed=0)) for rule in RULES]
    assert (excess_components(shape, memory, STRONG, runs=1)[0] + len(STRONG)).tolist() == by_name


@pytest.mark.parametrize("memory", [0, 0.9])
@pytest.mark.slow
def test_north_errors_match_the_spread_between_records(memory):
    # A standard deviation of 150 records is uncertain by 6%. Without the autocorrelation, the
    # errors of red noise would be a third of the spread.
    ratios = error_ratios((400, 10), (memory, memory), runs=150)
    np.testing.assert_allclose(ratios, 1, atol=0.2)


@pytest.mark.parametrize("shape", [(1000, 50), (100, 500)])
@pytest.mark.parametrize("planted", [[], STRONG])
def test_features_of_unequal_persistence_are_no_signal(shape, planted):
    assert not excess_components(shape, (0, 0.9), planted, runs=4)[:, :2].any()


def test_persistent_modes_of_a_short_record_bring_no_noise_along():
    assert not excess_components((100, 500), (0.9, 0.9), STRONG, runs=4).any()
