"""Neither field may be rewritten between a fit and its scores."""

import numpy as np
import pytest

from pca_dist import MCA, PCADistError
from tests.coupled.fields import assert_same_series, coupled, dense_coupling
from tests.oracles import write_array
from tests.updating import append, revise

X, Y = coupled(60, 5, 4)


def scores_after(change, folder, monkeypatch):
    paths = [write_array(folder / f"{n}.zarr", v[:50], (20, 5)) for n, v in enumerate((X, Y))]
    fit, changes = MCA.fit, [change]

    def fit_and_change(self, *given):
        fit(self, *given)
        while changes:
            changes.pop()(*paths)
        return self

    monkeypatch.setattr(MCA, "fit", fit_and_change)
    return MCA(2).fit_transform(*paths)


@pytest.mark.parametrize(
    "change",
    [
        lambda first, second: revise(first, 3, 5),
        lambda first, second: revise(second, 3, 5),
        lambda first, second: (append(second, Y[50:]), revise(second, 45, 5)),
    ],
)
def test_a_rewritten_field_is_an_error(tmp_path, monkeypatch, change):
    with pytest.raises(PCADistError, match="rewritten"):
        scores_after(change, tmp_path, monkeypatch)


def test_a_second_field_that_grows_is_scored_as_it_was_fitted(tmp_path, monkeypatch):
    scores = scores_after(lambda first, second: append(second, Y[50:]), tmp_path, monkeypatch)
    assert_same_series(np.asarray(scores[1]), dense_coupling(X[:50], Y[:50])[2])
