"""One rule for features, index and other columns, whatever holds the table."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from pca_dist import PCA, load
from pca_dist.errors import DataError, ParameterError, PCADistWarning
from tests.oracles import assert_exact, decaying

VALUES = decaying(40, 3)
TIMES = pd.date_range("2024-10-26 12:00", periods=40, freq="h", tz="Europe/Berlin")


def written(suffix):
    def write(frame, folder):
        path = folder / f"{len(list(folder.iterdir()))}.{suffix}"
        getattr(frame, f"to_{suffix}")(path, index=False)
        return path

    return write


HOLDERS = {
    "pandas": lambda frame, _: frame,
    "polars": lambda frame, _: pl.from_pandas(frame),
    "lazy polars": lambda frame, _: pl.from_pandas(frame).lazy(),
    "Arrow": lambda frame, _: pa.table(frame),
    "Dask": lambda frame, _: dask_frame(frame),
    "Parquet": written("parquet"),
    "CSV": written("csv"),
}


def dask_frame(frame):
    with dask.config.set({"dataframe.convert-string": False}):  # which would turn lists into text
        return dd.from_pandas(frame, 2)


@pytest.fixture(params=HOLDERS)
def held(request, tmp_path):
    return lambda frame: HOLDERS[request.param](frame, tmp_path)


@pytest.fixture
def frame():
    labels = {"name": [f"n{i}" for i in range(40)], "site": ["NA", "DE"] * 20}
    return pd.DataFrame(VALUES, columns=list("abc")).assign(**labels, unit_id=np.arange(40) % 3)


def scores_of(pca, values):
    return (values - values.mean(axis=0)) @ pca.components_.T


def test_numbers_are_features_and_the_rest_stays_with_the_samples(frame, held):
    pca = PCA(2).fit(table := held(frame))
    assert_exact(pca, VALUES)
    assert list(pca.feature_names_in_) == list("abc")
    scores = pca.score_dataset(table).scores
    assert scores.dims == ("name", "mode")
    np.testing.assert_allclose(scores, scores_of(pca, VALUES), atol=1e-12)
    for name in ("name", "site", "unit_id"):
        assert scores[name].values.tolist() == frame[name].tolist()


def test_dates_are_the_index_and_keep_their_instants(frame, held):
    pca = PCA(2).fit(table := held(frame.assign(when=TIMES)))
    when = pca.score_dataset(table).when
    assert when.dims == ("when",)
    np.testing.assert_array_equal(when, TIMES.tz_convert(None))
    # Text has only offsets, and these change when the clocks go back.
    assert when.attrs["timezone"] == ("UTC" if str(table).endswith(".csv") else "Europe/Berlin")


def test_new_tables_are_matched_by_name(frame, held, tmp_path):
    PCA(2).fit(held(frame)).save(tmp_path / "m.zarr")
    pca = load(tmp_path / "m.zarr")
    scores = pca.score_dataset(held(frame.iloc[:, ::-1].assign(later=0.5)))
    np.testing.assert_allclose(scores.scores, scores_of(pca, VALUES), atol=1e-12)
    assert (scores.later == 0.5).all()
    with pytest.raises(DataError, match=r"lacks 1 of the 3.*first b"):
        pca.transform(held(frame.drop(columns="b")))


def test_parameters_give_columns_their_roles(frame, held):
    table = held(frame.assign(number=np.arange(40) + 100))
    pca = PCA(2, index="number", select={"site": "DE"}).fit(table)
    assert_exact(pca, VALUES[1::2])
    assert pca.score_dataset(table).number.values.tolist() == list(range(100, 140))
    assert_exact(PCA(1, variables=["c", "a"]).fit(table), VALUES[:, [2, 0]])
    design = np.c_[np.ones(40), np.arange(40)]
    residuals = VALUES - design @ np.linalg.lstsq(design, VALUES)[0]
    found = PCA(2, regress_out="number").fit(table).explained_variance_ratio_
    squares = np.linalg.svd(residuals, compute_uv=False) ** 2
    np.testing.assert_allclose(found, squares[:2] / squares.sum(), rtol=1e-6)
    with pytest.raises(ParameterError, match="no column 'nope'"):
        PCA(2, index="nope").fit(table)


def test_a_column_that_is_mostly_numbers_is_refused_by_its_row(frame, held):
    frame["b"] = frame.b.astype(str).mask(frame.index == 7, "broken")
    with pytest.raises(DataError, match=r"'b' is mostly numbers, but row (7 \(c|9 of).*'broken'"):
        PCA(2).fit(table := held(frame))
    assert_exact(PCA(1, variables=["a", "c"]).fit(table), VALUES[:, ::2])


@pytest.mark.parametrize("holder", [name for name in HOLDERS if name != "CSV"])
def test_a_column_of_lists_is_the_features(holder, tmp_path):
    lists = [*VALUES.tolist(), None]
    frame = pd.DataFrame({"id": 2**60 + np.arange(41), "vector": lists, "price": 1.5})
    pca = PCA(2).fit(table := HOLDERS[holder](frame, tmp_path))
    assert_exact(pca, VALUES)
    scores = pca.score_dataset(table).scores
    assert scores.id.values.tolist() == frame.id.tolist()
    np.testing.assert_allclose(scores[:40], pca.transform(VALUES), atol=1e-12)
    assert scores[40].isnull().all()
    with pytest.raises(ParameterError, match="'vector', 'other'"):
        PCA(2).fit(HOLDERS[holder](frame.assign(other=lists), tmp_path))
    lists[23] = [1.0, 2.0]
    with pytest.raises(DataError, match=r"list of 2 numbers in .*row 23"):
        PCA(2).fit(HOLDERS[holder](frame.assign(vector=lists), tmp_path))


def test_scores_as_a_frame_have_their_time_zone(frame, tmp_path):
    frame.set_axis(TIMES).to_parquet(tmp_path / "x.parquet")
    scores = PCA(2).set_output(transform="pandas").fit_transform(tmp_path / "x.parquet")
    assert scores.index.equals(TIMES)


def test_scores_from_a_file_are_known_by_their_names(frame):
    scores = (pca := PCA(3).fit(frame)).transform(frame)
    written = frame[["name"]].assign(q=0.5, **{f"PC{n}": scores[:, n - 1] for n in (2, 3, 1)})
    np.testing.assert_allclose(pca.inverse_transform(written), VALUES)


def test_halves_decimals_and_flags_are_numbers():
    values = (4 * VALUES / VALUES.std(axis=0)).round() / 4
    values[:, 2] = values[:, 2] > values[:, 2].mean()
    types = pa.float16(), pa.decimal128(9, 2), pa.bool_()
    columns = [pa.array(column).cast(to) for column, to in zip(values.T, types, strict=True)]
    assert_exact(PCA(2).fit(pa.table(columns, list("abc"))), values)


def test_dates_that_repeat_still_give_the_seasons(tmp_path):
    months = pd.date_range("2000-01", periods=24, freq="MS").repeat(2)
    values = decaying(48, 3)
    pd.DataFrame(values, columns=list("abc")).assign(day=months).to_csv(tmp_path / "x.csv")
    anomalies = values - pd.DataFrame(values).groupby(months.month).transform("mean").to_numpy()
    assert_exact(PCA(2, anomalies="month").fit(tmp_path / "x.csv"), anomalies)


def test_columns_with_the_names_of_results_are_kept_under_others(frame):
    table = frame.rename(columns={"site": "mode", "unit_id": "feature"}).astype({"feature": str})
    pca = PCA(2, select={"mode": "DE"}).fit(table)
    assert_exact(pca, VALUES[1::2])
    scores = pca.score_dataset(table)
    assert scores.input_mode.values.tolist() == frame.site.tolist()
    assert scores.input_feature.values.tolist() == table.feature.tolist()


def test_text_that_does_not_fit_is_left_behind_with_a_warning(frame, tmp_path, monkeypatch):
    monkeypatch.setattr("pca_dist.sources.label_memory._UNCOUNTED_BYTES", 0)
    frame.assign(page=[f"{n}" + "x" * 100_000 for n in range(40)]).to_parquet(
        tmp_path / "x.parquet"
    )
    with pytest.warns(PCADistWarning, match="lack the columns 'page'"):
        assert_exact(PCA(2, memory_limit="20MB").fit(tmp_path / "x.parquet"), VALUES)


def test_a_dask_frame_of_many_small_files_keeps_its_rows_in_order(frame, tmp_path):
    dd.from_pandas(frame, 8).to_parquet(tmp_path)
    pca = PCA(2).fit(lazy := dd.read_parquet(tmp_path))
    scores = pca.score_dataset(lazy).scores
    np.testing.assert_allclose(scores, scores_of(pca, VALUES), atol=1e-12)
    assert scores["name"].values.tolist() == frame.name.tolist()


@pytest.mark.slow
def test_a_column_colours_the_scores(frame, held):
    ax = PCA(2).fit(table := held(frame)).plot.scores(table, color="site")
    assert sorted(text.get_text() for text in ax.get_legend().texts) == ["DE", "NA"]


def test_each_remedy_for_a_gap_in_an_incidental_column_works(tmp_path, command):
    frame = pd.DataFrame(VALUES, columns=["a", "b", "c"]).assign(grade=[None, *range(39)])
    frame.to_csv(path := tmp_path / "pupils.csv", index=False)
    fit = ("fit", path, tmp_path / "m.zarr", "-k", 2, "--overwrite")
    message = " ".join(command(*fit).stderr.split())
    assert "If 'grade' is no measurement" in message
    for remedy in ("--variable a,b,c", "--max-missing 0"):
        assert remedy in message
        assert command(*fit, *remedy.split()).returncode == 0
        exact = np.linalg.eigvalsh(np.cov(VALUES.T))[:0:-1]
        np.testing.assert_allclose(load(tmp_path / "m.zarr").explained_variance_, exact)
