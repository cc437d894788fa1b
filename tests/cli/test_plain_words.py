"""Summaries, messages and help, as each kind of first-time user reads them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pca_dist import PCA, PCADistError
from pca_dist.description import of_model

VALUES = np.random.default_rng(0).normal(size=(40, 4)) * [30, 3, 2, 1]
NAMES = np.array(list("abcd"), object)
TABLE = pd.DataFrame(VALUES, columns=NAMES)
DATA = {
    "40 samples by 4 features": VALUES,
    "40 rows by 4 columns": TABLE,
    "40 vectors by 4 dimensions": pd.DataFrame({"embedding": list(VALUES)}),
    "40 cells by 4 genes": xr.DataArray(VALUES, {"var": NAMES}, ("obs", "var")),
    "40 people by 4 variants": xr.DataArray(VALUES, {"variant": NAMES}, ("sample", "variant")),
    "40 dates by 4 grid cells": xr.DataArray(VALUES.reshape(40, 2, 2), dims=("time", "lat", "lon")),
}


@pytest.mark.parametrize("shape", DATA)
def test_the_title_and_a_refusal_use_the_nouns_of_the_data(shape):
    variances = np.linalg.eigvalsh(np.cov(VALUES.T))
    share = variances[-2:].sum() / variances.sum()
    title = of_model(PCA(2).fit(DATA[shape]).to_dataset(), "").title
    assert title == f"2 components of {shape} explain {share:.2%} of the variance"
    with pytest.raises(PCADistError, match=f"it has {shape}.*at most 4 components"):
        PCA(9).fit(DATA[shape])


def test_fit_says_what_it_found_and_info_adds_how(command, tmp_path):
    TABLE.to_csv(source := tmp_path / "t.csv", index=False)
    brief = command("fit", source, tmp_path / "m.zarr", "-k", 2).stdout
    full = command("info", tmp_path / "m.zarr").stdout
    share = TABLE.var()["a"] / TABLE.var().sum()
    for text in (brief, full):
        assert "led by a (+1.00)" in text
        assert f"a alone holds {share:.0%} of the variance" in text
    for detail in ("float64", "1 for 90% of the variance", f"by about {np.sqrt(2 / 40):.1%}"):
        assert (detail in brief, detail in full) == (False, True)


def test_components_of_equal_strength_are_remarked_on():
    directions = np.linalg.qr(VALUES - VALUES.mean(axis=0))[0]
    facts = of_model(PCA(3).fit(directions * [9, 3, 3, 1]).to_dataset(), "").facts
    assert facts["not distinct"].startswith("components 2 to 3 are")


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (TABLE.drop(columns="c"), "columns do not match.*lacks 1 of the 4.*first c. Add them"),
        (TABLE.mask(VALUES[5, 1] == VALUES), r"column 1 \(b\)"),
    ],
)
def test_a_table_is_spoken_of_as_one(new, message):
    with pytest.raises(PCADistError, match=message) as refusal:
        PCA(2).fit(TABLE).transform(new)
    assert "grid" not in str(refusal.value)


@pytest.mark.parametrize("choice", [{"variables": "Presure"}, {"select": {"Sitee": "x"}}])
def test_a_misspelt_name_gets_the_closest_one(choice):
    table = TABLE.rename(columns={"a": "pressure"}).assign(site=["x", "y"] * 20)
    with pytest.raises(PCADistError, match=r"Did you mean '(pressure|site)'"):
        PCA(1, **choice).fit(table)


def test_an_empty_selection_is_repeated_as_it_was_typed():
    with pytest.raises(PCADistError, match=r"select: b=200\.\. keeps nothing\. It runs from"):
        PCA(1, select={"b": "200.."}).fit(TABLE)


def test_help_starts_with_five_options(command):
    first = command("fit", "--help").stdout.partition("Start with these:")[2].partition("\n\n")[0]
    flags = [line.split()[0].strip(",") for line in first.splitlines() if line.startswith("  -")]
    assert flags == ["-k", "--variable", "--select", "--standardize", "--overwrite"]
