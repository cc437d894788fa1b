"""Samples with gaps are scored on the values that they have, against dense least squares."""

import numpy as np
import pytest

from pca_dist import (
    CCA,
    MCA,
    RDA,
    ComplexPCA,
    ExtendedPCA,
    HilbertPCA,
)
from pca_dist.errors import MemoryLimitError
from tests.coupled.fields import analytic, coupled, windows
from tests.oracles import small_blocks


def with_gaps(values, share=0.4):
    """The first samples stay complete."""
    gaps = np.random.default_rng(1).random(values.shape) < share
    gaps[:5] = False
    return np.where(gaps, np.nan, values)


def filled(rows, patterns):
    """Each row with its own least-squares fit of the patterns in its gaps."""
    rows = rows.copy()
    for row in rows:
        gaps = np.isnan(row)
        row[gaps] = np.linalg.lstsq(patterns[:, ~gaps].T, row[~gaps])[0] @ patterns[:, gaps]
    return rows


def assert_not_shrunk(scores, whole):
    """The mean in the gaps would give 0.6. The noise leaves a few percent."""
    assert abs(np.vdot(whole, scores).real / np.vdot(whole, whole).real - 1) < 0.1


@pytest.mark.parametrize("kind", [MCA, CCA, RDA])
def test_both_fields_are_scored_by_least_squares(kind):
    fields = coupled(200, 40, 30)
    model = kind(3).fit(*fields)
    for side, values, whitens in zip((model, model.second_), fields, kind.whitens, strict=True):
        whole, weights = side.transform(values), side.components_
        patterns = np.linalg.lstsq(whole, values - side.mean_)[0] if whitens else weights
        with small_blocks(2**12):
            scores = side.transform(side.match(with_gaps(values), missing="mean"))
        expected = filled(with_gaps(values) - side.mean_, patterns) @ weights.T
        np.testing.assert_allclose(scores, expected, atol=1e-8)
        assert_not_shrunk(scores, whole)


def test_a_gap_that_whitening_would_magnify_scores_nan():
    signal, loud, other = np.random.default_rng(0).normal(size=(3, 100))
    x = np.column_stack([100 * loud + signal, 100 * loud, other])
    model = CCA(1, missing="mean").fit(x, signal)
    new = x[:3].copy()
    new[0, 1] = new[1, 2] = np.nan
    scores = model.transform(new)
    assert np.isnan(scores[0]).all()
    np.testing.assert_allclose(scores[1:], model.transform(x[1:3]), atol=1e-8)


@pytest.mark.parametrize("features", [6, 40])
def test_a_window_is_scored_on_all_its_values(features):
    x = coupled(120, features, 1)[0]
    model = ExtendedPCA(3, lags=4, step=2, missing="mean").fit(x)
    new = with_gaps(x, 0.2)
    new[50] = np.nan
    with small_blocks(2**12):
        scores = model.transform(new)
    components = model.components_.reshape(3, -1)
    rows = windows(new, 4, 2) - windows(x, 4, 2).mean(axis=0)
    expected = np.vstack([filled(rows, components) @ components.T, np.full((6, 3), np.nan)])
    expected[44:51] = np.nan  # no window reaches across an empty sample
    np.testing.assert_allclose(scores, expected, atol=1e-8)


def test_windows_with_gaps_follow_the_memory_limit():
    x = coupled(2000, 12, 1)[0]
    model = ExtendedPCA(20, lags=2, missing="mean").fit(x).set_params(memory_limit="16MiB")
    with pytest.raises(MemoryLimitError, match="fewer samples"):
        model.transform(x)


def test_a_wave_is_scored_by_least_squares():
    x = coupled(120, 40, 1)[0]
    model = HilbertPCA(3, missing="mean").fit(x)
    components, scores = model.components_, model.transform(with_gaps(x))
    rows = filled(with_gaps(x) - model.mean_, np.vstack([components.real, components.imag]))
    np.testing.assert_allclose(scores, analytic(rows) @ components.conj().T, atol=1e-8)
    assert_not_shrunk(scores, model.transform(x))


def test_vectors_are_scored_by_complex_least_squares():
    u, v = coupled(100, 30, 30)
    wind = u + 1j * v
    model, new = ComplexPCA(3, missing="mean").fit(wind), with_gaps(u) + 1j * with_gaps(v)
    new[7, 2:] = complex(np.nan, np.nan)  # two values cannot tell three scores
    scores, components = model.transform(new), model.components_
    expected = filled(new - wind.mean(axis=0), components) @ components.conj().T
    expected[7] = np.nan
    np.testing.assert_allclose(scores, expected, atol=1e-8)
