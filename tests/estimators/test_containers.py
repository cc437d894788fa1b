"""Answers come back in a container whose labels are true."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

from pca_dist import PCA, ForEach, MixturePPCA, PCADistError, ProbabilisticPCA, RobustPCA
from tests.methods import METHODS
from tests.oracles import climate_field, latent

NAMES, SHUFFLED = list("abcdefgh"), list("cahebgdf")
LIKE_THE_DATA = {
    "impute": (ProbabilisticPCA(2), lambda model, X: model.impute(X)),
    "impute's spread": (ProbabilisticPCA(2), lambda model, X: model.impute(X, True)[1]),
    "decompose": (RobustPCA(2), lambda model, X: model.decompose(X)[0]),
    "reconstruct": (MixturePPCA(2, n_clusters=2), lambda model, X: model.reconstruct(X)),
}


@pytest.fixture
def frame():
    return pd.DataFrame(latent(80, 8, 2) + 10 * np.arange(8), np.arange(80) ** 2, NAMES)


@pytest.mark.parametrize("call", LIKE_THE_DATA)
def test_a_frame_comes_back_with_its_own_labels_and_order(frame, call):
    model, answer = LIKE_THE_DATA[call]
    if call.startswith("impute"):
        frame.iloc[3, 1] = np.nan
    model.fit(frame)
    expected = pd.DataFrame(answer(model, frame.to_numpy()), frame.index, NAMES)[SHUFFLED]
    pd.testing.assert_frame_equal(answer(model, frame[SHUFFLED]), expected)
    for table in (pl.from_pandas(frame[SHUFFLED]), pa.Table.from_pandas(frame[SHUFFLED])):
        returned = answer(model, table)
        assert type(returned) is type(table)
        pd.testing.assert_frame_equal(
            pd.DataFrame({name: returned[name].to_numpy() for name in SHUFFLED}, frame.index),
            expected,
        )


def test_chosen_columns_and_rows_come_back_in_the_frames_order(frame):
    import dask.dataframe as dd

    given = frame[SHUFFLED].assign(note="text")
    model = ProbabilisticPCA(2, variables=list("abcde")).fit(given)
    expected = given[list("caebd")]
    pd.testing.assert_frame_equal(model.impute(given), expected)
    part = model.match(given, select={"sample": "0..100"})
    pd.testing.assert_frame_equal(model.impute(part), expected.loc[:100])
    lazy = model.impute(dd.from_pandas(given, npartitions=2))
    pd.testing.assert_frame_equal(lazy.compute().set_axis(given.index), expected)
    nested = frame.set_axis(pd.MultiIndex.from_product([["u", "v"], range(4)]), axis=1)
    model = ProbabilisticPCA(2).fit(nested)
    pd.testing.assert_frame_equal(model.impute(nested.iloc[:, ::-1]), nested.iloc[:, ::-1])


@pytest.mark.parametrize("lazy", [False, True])
def test_a_labelled_array_comes_back_on_its_own_grid(lazy):
    field = climate_field()
    both = xr.Dataset({"sst": field, "air": field.isel(lat=0, drop=True) ** 1.1})
    for data, variables in ((field, None), (both, ["sst", "air"])):
        model = ProbabilisticPCA(2, variables=variables).fit(data)
        turned = data.assign_coords(lon=(data.lon + 180) % 360 - 180).sortby("lon")
        turned = turned.isel(lat=slice(None, None, -1)).transpose("lon", "time", "lat")
        xr.testing.assert_allclose(model.impute(turned.chunk(time=20) if lazy else turned), turned)


@pytest.mark.parametrize("name", METHODS)
def test_polars_output_holds_the_scores(frame, name):
    values = frame.to_numpy()
    labelled = xr.DataArray(values, {"time": frame.index}, ("time", "x"))
    model = METHODS[name](2).fit(labelled)
    expected = model.transform(values)
    model.set_output(transform="polars")
    for data in (values, da.from_array(values, 30), labelled, labelled.chunk(time=30).T):
        scores = model.transform(data)
        assert scores.columns == list(model.get_feature_names_out())
        np.testing.assert_allclose(scores.to_numpy(), expected, atol=1e-9)
    np.testing.assert_allclose(model.transform(labelled[5]).to_numpy(), expected[5:6], atol=1e-9)


@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_whitened_fields_and_pooled_samples_become_one_row_each(container):
    field = climate_field().expand_dims(member=2)
    for whiten in (False, "zca"):
        pca = PCA(2, whiten=whiten, sample_dims=["member", "time"]).fit(field)
        expected = pca.transform(field).values.reshape(96, -1)
        np.testing.assert_allclose(pca.set_output(transform=container).transform(field), expected)


@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_columns_of_scores_are_known_by_name(frame, container):
    pca = PCA(3).set_output(transform=container)
    scores = pca.fit_transform(frame)
    expected = pca.mean_ + scores.to_numpy()[:, [0, 2]] @ pca.components_[[0, 2]]
    np.testing.assert_allclose(pca.inverse_transform(scores[["pca2", "pca0"]]), expected)
    with pytest.raises(PCADistError, match="column 'id'"):
        pca.inverse_transform(pd.DataFrame(scores.to_numpy(), columns=["id", "pca0", "pca1"]))


@pytest.mark.parametrize("method", [PCA, ProbabilisticPCA])
def test_scalar_selections_of_scores_are_restored(method):
    field = climate_field()
    model = method(3).fit(field)
    scores = model.score_dataset(field)
    alone = model.inverse_transform(scores.scores.where(scores.mode == 2, 0))
    for given in (scores, scores.scores, scores.scores.chunk()):
        xr.testing.assert_allclose(model.inverse_transform(given.sel(mode=2)), alone)
        xr.testing.assert_allclose(model.inverse_transform(given.isel(time=4, mode=1)), alone[4])
    by_mode = scores.scores.to_pandas()[[2]]
    np.testing.assert_allclose(model.inverse_transform(by_mode), alone)
    for unclear in (scores.scores[:3].sel(mode=2, drop=True), scores.scores.sel(mode=[1, 1])):
        with pytest.raises(PCADistError, match="mode"):
            model.inverse_transform(unclear)


def test_a_fit_for_each_value_takes_scalar_scores_and_rounded_labels():
    field = climate_field()
    levels = xr.DataArray([1, 2], {"level": np.float32([0.1, 0.7])}) * field
    each = ForEach(PCA(2), "level").fit(levels)
    for label in (0.7, np.float32(0.7), list(each.estimators_)[1]):
        np.testing.assert_allclose(
            each.estimators_[label].mean_, 2 * field.mean("time").values.ravel()
        )
    assert 0.4 not in each.estimators_
    assert "top" not in each.estimators_
    scores = each.transform(levels)
    alone = each.inverse_transform(scores.sel(mode=[2]))
    for where in ({"time": 4}, {"time": 4, "level": 1}):
        xr.testing.assert_allclose(
            each.inverse_transform(scores.isel(mode=1, **where)), alone.isel(where)
        )
