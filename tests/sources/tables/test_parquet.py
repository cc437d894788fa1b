"""Parquet: shards, partitions, S3, clusters, updates and damaged files."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from distributed import Client

from pca_dist import PCA, load
from pca_dist.errors import DataError
from pca_dist.sources.formats import open_source
from tests.oracles import assert_exact, decaying, peak_bytes, small_blocks
from tests.updating import K3, update

VALUES = decaying(120, 8).astype(np.float32)
IDS = [f"doc-{number}" for number in range(120)]


def embeddings(rows=slice(None), values=VALUES, ids=IDS):
    lists = pa.FixedSizeListArray.from_arrays(values[rows].ravel(), values.shape[1])
    return pa.table({"id": ids[rows], "vector": lists.cast(pa.list_(pa.float32()))})


@pytest.fixture
def shards(tmp_path):
    (folder := tmp_path / "shards").mkdir()
    for number in range(12):
        rows = slice(10 * number, 10 * number + 10)
        pq.write_table(embeddings(rows), folder / f"part-{number}.parquet", row_group_size=7)
    pq.write_table(embeddings(slice(0)), folder / "part-5-empty.parquet")
    (folder / "_SUCCESS").touch()
    return folder


def assert_scored(pca, scores):
    assert_exact(pca, VALUES)
    assert scores.id.values.tolist() == IDS
    expected = (VALUES - pca.mean_) @ pca.components_.T
    np.testing.assert_allclose(scores, expected, atol=1e-5 * abs(expected).max())  # float32


@pytest.mark.parametrize("block_bytes", [128, 2**20])
@pytest.mark.parametrize("pattern", ["", "*.parquet"])
def test_shards_are_read_in_natural_order(shards, pattern, block_bytes):
    with small_blocks(block_bytes):
        pca = PCA(3).fit(shards / pattern)
        scores = pca.transform(shards / pattern)
        assert scores.dtype == np.float32
        assert_scored(pca, scores)


@pytest.mark.slow
@pytest.mark.parametrize("most_as_objects", [10, 1000])
def test_two_commands_reduce_embeddings(shards, tmp_path, command, monkeypatch, most_as_objects):
    monkeypatch.setattr(
        "pca_dist.sources.formats.tables.labels.MOST_IDS_AS_OBJECTS", most_as_objects
    )
    model, reduced = tmp_path / "m.zarr", tmp_path / "reduced.parquet"
    fitted = command("fit", shards, model, "-k", 3)
    assert (fitted.returncode, fitted.stderr) == (0, "")
    assert_scored(load(model), xr.open_zarr(model).scores)
    assert command("transform", model, shards, reduced).returncode == 0
    assert pq.read_table(reduced)["id"].to_pylist() == IDS


def test_partitions_label_their_samples(tmp_path):
    frame = pd.DataFrame(VALUES, columns=list("abcdefgh"))
    frame = frame.assign(year=np.repeat([9, 10, 11], 40), site="a/b c")
    frame.to_parquet(tmp_path / "t.parquet", partition_cols=["year", "site"], index=False)
    pca = PCA(3, select={"year": "10.."}).fit(tmp_path / "t.parquet")
    assert_exact(pca, VALUES[40:])
    scores = pca.transform(tmp_path / "t.parquet")
    assert scores.year.values.tolist() == frame.year.tolist()
    assert set(scores.site.values) == {"a/b c"}


def test_shards_may_order_and_type_their_columns_differently(tmp_path):
    frame = pd.DataFrame(decaying(60, 40).round(), index=pd.Index(range(5, 65), name="key"))
    frame = frame.rename(columns=str)
    frame[:30].astype(int).to_parquet(tmp_path / "a.parquet", index=True)
    frame[30:].iloc[:, ::-1].to_parquet(tmp_path / "b.parquet", index=True)
    pca = PCA(3).fit([tmp_path / "a.parquet", tmp_path / "b.parquet"])
    assert_exact(pca, frame)
    assert pca.transform(tmp_path).key.values.tolist() == list(range(5, 65))


@pytest.mark.slow
def test_a_row_group_that_exceeds_the_memory_is_streamed(tmp_path):
    values = decaying(20_000, 200).astype(np.float32)
    pq.write_table(embeddings(values=values, ids=range(20_000)), path := tmp_path / "x.parquet")
    pca = PCA(3, memory_limit="15MB")
    assert peak_bytes(lambda: pca.fit(path))[1] < 15e6 < values.nbytes
    assert_exact(pca, values)


def test_any_rows_of_a_group_can_be_read_in_any_order(tmp_path):
    pq.write_table(embeddings(), tmp_path / "x.parquet")
    reader = open_source(tmp_path / "x.parquet").fields[0].values
    for start, stop in [(0, 9), (9, 30), (50, 60), (35, 40), (3, 4), (60, 120)]:
        np.testing.assert_array_equal(
            reader[slice(start, stop), slice(2, 5)], VALUES[start:stop, 2:5]
        )


def test_shards_on_s3(shards, s3):
    import s3fs

    s3fs.S3FileSystem().put(str(shards), f"{s3.url}/shards", recursive=True)
    pca = PCA(3).fit(f"{s3.url}/shards")
    assert_scored(pca, pca.transform(f"{s3.url}/shards/*.parquet"))


def test_tables_on_a_cluster(shards, scheduler, tmp_path):
    pd.DataFrame(VALUES.astype(float), pd.Index(IDS, name="id")).to_csv(tmp_path / "x.csv")
    with Client(scheduler), small_blocks():
        for source in (shards, tmp_path / "x.csv"):
            pca = PCA(3).fit(source)
            assert_scored(pca, pca.transform(source).compute())


@pytest.mark.slow
def test_an_update_takes_in_new_shards(shards, tmp_path):
    (shards / "part-11.parquet").rename(tmp_path / "later")
    update(tmp_path / "model", shards, K3)
    (tmp_path / "later").rename(shards / "part-11.parquet")
    outcome = update(tmp_path / "model", shards, check=False)
    assert outcome.facts["added"] == "10 vectors"
    assert "refitted" not in outcome.facts
    assert_exact(load(tmp_path / "model"), VALUES)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-20])


DAMAGE = {
    "cut short": cut_short,
    "lacks the column 'id'": lambda path: pq.write_table(embeddings().drop_columns("id"), path),
    "other types": lambda path: pq.write_table(embeddings(ids=range(120)), path),
    "list of 7 numbers": lambda path: pq.write_table(embeddings(values=VALUES[:, :7]), path),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_bad_shard_is_named(shards, tmp_path, command, cause):
    DAMAGE[cause](shards / "part-3.parquet")
    refused = command("fit", shards, tmp_path / "m.zarr", "-k", 2)
    message = " ".join(refused.stderr.split())
    assert refused.returncode == 2
    assert cause in message
    assert "part-3.parquet" in message


def test_a_shard_that_changes_after_it_was_opened_is_refused(shards):
    data = (pca := PCA(2)).prepare(shards)
    pq.write_table(embeddings(slice(10)), shards / "part-3.parquet")
    with pytest.raises(DataError, match=r"part-3\.parquet was rewritten"):
        pca.fit(data)


@pytest.mark.parametrize("opened", [str, pq.read_table, pd.read_parquet])
def test_numbered_categories_stay_categories(tmp_path, opened):
    frame = pd.DataFrame(VALUES.astype(float), columns=list("abcdefgh"))
    batches = pd.Categorical([1, 2, 7] * 40)
    frame.assign(batch=batches).to_parquet(path := tmp_path / "x.parquet")
    table = opened(path)
    if isinstance(table, pd.DataFrame):  # pandas itself reads them back as numbers
        table = table.astype({"batch": "category"})
    assert_exact(PCA(2).fit(table), frame.to_numpy())
    assert_exact(PCA(2, select={"batch": 7}).fit(table), frame.to_numpy()[2::3])
    within = frame - frame.groupby(batches, observed=True).transform("mean")
    assert_exact(PCA(2, regress_out="batch").fit(table), within.to_numpy())
