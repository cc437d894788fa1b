"""Files that share rows are refused, and files that only share labels are not."""

import numpy as np
import pandas as pd
import pytest

from pca_dist import PCA, PCADistError

LABELS = {"time": pd.date_range("2026-01-01", periods=60), "id": np.arange(60)}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("label", LABELS)
def test_rows_that_are_in_two_files_are_refused(tmp_path, suffix, label):
    values = np.random.default_rng(0).normal(size=(60, 3))
    table = pd.DataFrame(values, columns=list("abc")).assign(**{label: LABELS[label]})

    def write(name, part):
        getattr(part, f"to_{suffix}")(tmp_path / f"{name}.{suffix}", index=False)

    write("first", table[:40])
    write("second", table[30:])
    with pytest.raises(PCADistError, match=r"overlap: .*second.* repeats rows of .*first"):
        PCA(2).fit(tmp_path)
    write("second", table[30:].assign(a=values[30:, 0] + 1))  # another station
    assert PCA(2).fit(tmp_path).n_samples_ == 70
