"""CSV as people save it."""

import gc
import gzip
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

from pca_dist import PCA, FactorAnalysis, load
from pca_dist.errors import PCADistError
from pca_dist.sources import owners
from pca_dist.sources.formats import open_source
from pca_dist.sources.formats.tables import pieces
from pca_dist.sources.scratch import private_folder
from tests.oracles import assert_exact, decaying, peak_bytes
from tests.updating import K3, update

PLAIN = "name,a,b\nx,1.5,2000\ny,-3.25,4\nz,5,\n"
VALUES = [[1.5, 2000], [-3.25, 4], [5, np.nan]]
SAME = {
    "plain": PLAIN,
    "Windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old Mac": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace(",", "\t").rstrip("\n"),
    "German": "name;a;b\nx;1,5;2.000\ny;-3,25;4\nz;5;\n",
    "French": "name;a;b\nx;1,5;2\u202f000\ny;\u22123,25;4\nz;5;-\n",
    "thousands": 'name,a,b\nx,+1.5,"2,000"\ny,-3.25,4\nz,5,N/A\n',
    "title": "Sales, by region, in 2024, draft\n\n" + PLAIN,
    "padded title": "Sales,,\n,,\n" + PLAIN,
    "comments": "sep=,\n# a, b\n" + PLAIN + "# the end\n",
    "empty rows": PLAIN.replace("\ny", "\n\n  \n,,\ny") + ",,\n\n",
    "spaces": PLAIN.replace(",", " , "),
    "last separator": PLAIN.replace("\n", ",\n"),
    "last separator in the rows": PLAIN.replace("\n", ",\n").replace("b,", "b"),
    "R's row numbers": '"","name","a","b"\n"1","x",1.5,2000\n"2","y",-3.25,4\n"3","z",5,NA\n',
}


@pytest.fixture
def read(tmp_path):
    def values_and_labels(text, variables=None):
        (path := tmp_path / "x.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        source = open_source(path, variables)
        field = source.fields[0]
        return field.values[tuple(map(slice, (0, 0), field.shape))], source.labels

    return values_and_labels


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 200)


@pytest.mark.parametrize("variant", SAME)
def test_variants_read_alike(read, variant):
    values, labels = read(SAME[variant])
    np.testing.assert_array_equal(values, VALUES)
    assert list(labels.indexes["feature"]) == ["a", "b"]
    assert list(labels.indexes["name"]) == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("text", "names", "values"),
    [
        ("3,1,2\n4,6,5\n", ["0", "1", "2"], [[3, 1, 2], [4, 6, 5]]),
        ("3,5;1,5\n4,1;6,5\n", ["0", "1"], [[3.5, 1.5], [4.1, 6.5]]),
        ("# p,q\n3,1\n4,6\n", ["p", "q"], [[3, 1], [4, 6]]),
        ("3.0e+00 1.5\n4.0e+00 6.5\n", ["0", "1"], [[3, 1.5], [4, 6.5]]),
        ("0,1\n3,1\n4,6\n", ["0", "1"], [[3, 1], [4, 6]]),
        ("p q\n3\n4\n", ["p q"], [[3], [4]]),
        ('"p","q"\n"r1",3,1\n"r2",4,6\n', ["p", "q"], [[3, 1], [4, 6]]),
        ("nm,400,402,404,406\nu,3,1,2,1\n", ["400", "402", "404", "406"], [[3, 1, 2, 1]]),
        ("5,3,setosa\n4,1,setosa\n", ["0", "1"], [[5, 3], [4, 1]]),
    ],
)
def test_the_first_row_is_a_header_or_a_sample(read, text, names, values):
    found, labels = read(text)
    assert (list(labels.indexes["feature"]), found.tolist()) == (names, values)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%Y/%m/%d",
        "%d %b %Y",
        "%m/%d/%y %H:%M",
        "%d-%b-%y",
    ],
)
def test_spellings_of_dates(read, form):
    days = pd.date_range("2024-02-01", periods=80, freq="6h" if "%H" in form else "D")
    _, labels = read("when,a\n" + "".join(f"{day:{form}},1\n" for day in days))
    np.testing.assert_array_equal(labels.when, days)


def test_labels_keep_their_spelling_and_their_offset(read):
    text = "id,zip,at,a\n9007199254740993,01234,2024-01-01T00:30+05:30,1\n"
    text += "2,20000,2024-01-02T00:30+05:30,2\n"
    _, labels = read(text, ["a"])
    assert labels.id.values.tolist() == [2**53 + 1, 2]
    assert labels.zip.values.tolist() == ["01234", "20000"]
    assert labels["at"].attrs["timezone"] == "+05:30"
    assert labels["at"].values[0] == np.datetime64("2023-12-31T19:00")


ROWS = "name,a,b\n" + "x,1.5,2\n" * 100
REFUSED = {
    "Row 102 of .* has 2 fields, and the table 3": ROWS + "y,1",
    "Row 104 of .* has 4 fields": ROWS + "\n \ny,1,5,2\n" + ROWS[9:],
    "Row 1 of .* has 2 fields, and the table 5": "a,b\n" + "1,5,3,2,1\n" * 5,
    "'b' is mostly numbers, but row 104 .*'#DIV/0!'": ROWS + "\n \ny,1,#DIV/0!\n",
    "'a' is mostly numbers, but row 102 .*'1,5'": ROWS + 'y,"1,5",2\n',
    "'a' is mostly numbers, but row 2 .*'12%'": "a,b\n12%,1\n13%,2\n",
    "'a' is mostly numbers, but row 2 .*'Bad'": "a,b\n" + "Bad,1\n" * 600 + "2,1\n" * 700,
    "'a' is mostly numbers, but row 2 .*'kg'": "a,b\nkg,m\n1,2\n3,4\n5,1\n",
    "Row 2 .* '1.234', in which the mark": "a;b\n1.234;5\n2.345;6\n",
    "'01/02/2024' in row 2 .* day or the month": "when,a\n01/02/2024,1\n01/03/2024,2\n",
    "mostly dates, but row 4 .* 'soon'": "when,a\n2024-01-01,1\n2024-01-02,2\nsoon,3\n",
    "spreadsheet's number for a date": "Date,a\n45292,1\n45293,2\n",
    "Row 102 .* is called 'Total'": ROWS + "Total,150,200\n",
    "could be a header or a sample": "country,1990,2015\nPeru,4,2\nChad,3,1\n",
    "ends within quotes": 'a,note\n1,"cut\n2,b\n',
    "Row 102 .* not UTF-8": ROWS.encode() + "é,1,2\n".encode("latin-1"),
    "Several columns .* 'a'": "a,a\n1,2\n",
    "lists of numbers as text": 'a,e\n1,"[0.5, 1.5]"\n2,"[0.1, 2.5]"\n',
    "is empty": "\n",
    "no rows": "a,b\n",
    "no column of numbers": "a,b\nx,y\nu,v\n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_is_wrong_or_in_doubt_is_refused(read, message, small_pieces):
    with pytest.raises(PCADistError, match=message) as refused:
        read(REFUSED[message])
    assert "x.csv" in str(refused.value)


def test_the_limits_on_columns_and_lines(read):
    with pytest.raises(PCADistError, match="100,001 columns, and the limit is 100,000"):
        read("a," * 100_000 + "a\n")
    with pytest.raises(PCADistError, match="over 16 MiB"):
        read("a,b\n1," + "x" * 2**25)


def test_pieces_end_with_their_rows(read, small_pieces):
    notes = ['two\nlines, "quoted"', '5" pipe', "plain"] * 40
    late = [np.nan] * 100 + [0.5] * 20
    frame = pd.DataFrame({"a": np.arange(120.0), "note": notes, "late": late})
    values, labels = read(frame.to_csv(index=False, lineterminator="\r\n"))
    np.testing.assert_array_equal(values, frame[["a", "late"]])
    assert labels.note.values.tolist() == notes
    assert len(read("a,note\n" + '1,5" pipe\n' * 101)[0]) == 101


@pytest.mark.parametrize("suffix", ["csv.gz", "tsv.bz2", "CSV.xz", "csv.zip", "csv.zst"])
def test_compressed_files(tmp_path, suffix, no_retry_delays):
    frame, path = pd.DataFrame(decaying(50, 3), columns=list("abc")), tmp_path / f"x.{suffix}"
    if suffix.endswith("zst"):
        path.write_bytes(pa.compress(frame.to_csv().encode(), "zstd", asbytes=True))
    else:
        frame.to_csv(path, sep="\t" if "tsv" in suffix else ",")
    assert_exact(PCA(2).fit(path), frame)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(PCADistError, match=f"x.{suffix}"):
        PCA(2).fit(path)


def test_shards_are_matched_by_name(tmp_path):
    frame = pd.DataFrame(decaying(50, 3), columns=list("abc"))
    frame[:20].to_csv(tmp_path / "2.csv")
    (tmp_path / "10.csv.gz").write_bytes(
        gzip.compress(frame[20:][list("cab")].to_csv(sep=";", decimal=",").encode())
    )
    pca = PCA(2).fit(tmp_path)
    assert_exact(pca, frame)
    assert pca.transform(tmp_path).sample.values.tolist() == list(range(50))
    frame[["a", "b"]].to_csv(tmp_path / "11.csv")
    with pytest.raises(PCADistError, match=r"11\.csv lacks the column 'c'"):
        pca.fit(tmp_path)


@pytest.mark.slow
def test_a_job_parses_once_within_its_memory_and_leaves_nothing(tmp_path, command, monkeypatch):
    values = np.random.default_rng(0).integers(0, 10, (100_000, 30)) * np.arange(1, 31)
    pd.DataFrame(values).add_prefix("x").to_csv(path := tmp_path / "x.csv", index=False)
    (scratch := tmp_path / "scratch").mkdir()
    parsed, parse = [], pieces.parse
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(pieces, "PIECE_BYTES", 2**18)
    monkeypatch.setattr(pieces, "parse", lambda t, **o: parsed.append(len(t)) or parse(t, **o))
    assert command("fit", path, tmp_path / "m.zarr", "-k", 2).returncode == 0
    assert 0.99 * path.stat().st_size < sum(parsed) <= path.stat().st_size
    pca = PCA(2, memory_limit="22MB")
    assert peak_bytes(lambda: pca.fit(path))[1] < 22e6 < values.nbytes
    assert_exact(pca, values)
    gc.collect()
    assert not list(scratch.glob("pca-dist-*/*"))


def test_the_folder_of_a_killed_job_is_removed_by_the_next(tmp_path):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as ended:
        machine, _, rest = owners.new_tag().split("-")
    left = private_folder(str(tmp_path)) / f"table-{machine}-{ended.pid:x}-{rest}"
    left.mkdir()
    (path := tmp_path / "x.csv").write_text("a,b\n1,2\n3,1\n")
    pca = PCA(1, scratch=str(tmp_path))
    first, _ = pca.prepare(path), pca.prepare(path)
    assert not left.exists()
    assert_exact(pca.fit(first), [[1, 2], [3, 1]])  # that of a living job stays


def test_a_file_that_changes_while_it_is_parsed_is_refused(read, tmp_path, monkeypatch):
    parse = pieces.parse
    rewrite = lambda: (tmp_path / "x.csv").write_text("a\n")  # noqa: E731
    monkeypatch.setattr(pieces, "parse", lambda t, **o: rewrite() and parse(t, **o))
    with pytest.raises(PCADistError, match=r"x\.csv was rewritten"):
        read(PLAIN)


@pytest.mark.slow
def test_a_growing_file_is_updated_and_monitored(tmp_path, command):
    times = pd.date_range("2024-03-25", periods=330, freq="h", tz="Europe/Oslo", name="time")
    values = np.random.default_rng(0).normal(size=(330, 6)) * [9, 7, 5, 1, 1, 1]
    frame, path = pd.DataFrame(values, times, list("abcdef")), tmp_path / "log.csv"
    frame[:100].to_csv(path)
    update(tmp_path / "model", path, K3)
    frame[100:300].to_csv(path, mode="a", header=False)
    outcome = update(tmp_path / "model", path, check=False)
    assert (outcome.facts["added"], "refitted" in outcome.facts) == ("200 rows", False)
    assert_exact(load(tmp_path / "model"), values[:300])
    frame[299:300].to_csv(path, mode="a", header=False)
    with pytest.raises(PCADistError, match="twice"):
        update(tmp_path / "model", path)
    frame.iloc[310, 4] = 50
    frame[300:].iloc[:, ::-1].to_csv(new := tmp_path / "new.csv")
    assert command("monitor", tmp_path / "model", new, tmp_path / "out.zarr").returncode == 0
    q = xr.open_zarr(tmp_path / "out.zarr").q.compute()
    assert q.idxmax().values == times[310].tz_convert(None)


@pytest.mark.slow
def test_published_values_from_the_command(data, tmp_path, command):
    def fit(name, *options):
        output = tmp_path / f"{name}.zarr"
        done = command("fit", data / f"tables/{name}.csv", output, *options)
        assert done.returncode == 0, done.stderr
        return load(output), done.stdout

    arrests, _ = fit("usarrests", "-k", 4, "--standardize")
    deviations = [1.5748783, 0.9948694, 0.5971291, 0.4164494]
    np.testing.assert_allclose(arrests.explained_variance_**0.5, deviations, rtol=1e-6)
    iris, summary = fit("iris", "-k", 2)
    np.testing.assert_allclose(iris.explained_variance_, [4.22824171, 0.24267075], rtol=1e-6)
    assert "'Species'" in summary
    virus, _ = fit("tobamovirus", "-k", 2)
    np.testing.assert_allclose(virus.explained_variance_ * 37 / 38, [30.86746, 26.49605], rtol=1e-6)
    assert "153 rows by 6" in fit("airquality", "-k", 2, "--missing", "mean")[1]
    assert "301 rows by 13" in fit("holzinger_swineford_1939", "-k", 2, "--missing", "mean")[1]
    tests = [f"x{number}" for number in range(1, 10)]
    factors = FactorAnalysis(3, variables=tests, standardize=True).fit(
        data / "tables/holzinger_swineford_1939.csv"
    )
    published = [0.513, 0.749, 0.543, 0.279, 0.243, 0.305, 0.502, 0.469, 0.543]
    np.testing.assert_allclose(factors.noise_variance_, published, atol=6e-4)  # as they are rounded


@pytest.mark.parametrize("form", ["%d", "%9.2f", "%.18e"])
@pytest.mark.parametrize("header", ["", "a  b c"])
def test_columns_may_be_parted_by_any_number_of_spaces(tmp_path, form, header):
    values = np.random.default_rng(0).integers(-500, 500, (30, 3))
    np.savetxt(tmp_path / "x.txt", values, form, header=header, comments="")
    assert_exact(PCA(2).fit(tmp_path / "x.txt"), values)


@pytest.mark.parametrize(("name", "features"), [("UserId", 1), ("caseID", 1), ("LIPID", 2)])
def test_ids_are_known_in_camel_case(tmp_path, name, features):
    (tmp_path / "x.csv").write_text(f"{name},size\n7,0.5\n3,1.5\n9,4\n")
    assert PCA(1).fit(tmp_path / "x.csv").n_features_in_ == features


@pytest.mark.parametrize(("last", "dim"), [("new", "name"), ("n5", "sample")])
def test_text_that_repeats_only_late_is_no_index(tmp_path, last, dim):
    names = [*(f"n{number}" for number in range(1500)), last]
    pd.DataFrame({"name": names, "size": range(1501)}).to_csv(tmp_path / "x.csv", index=False)
    assert PCA(1).fit_transform(tmp_path / "x.csv").dims[0] == dim


def test_a_last_separator_adds_no_column_to_the_scores(tmp_path):
    (path := tmp_path / "x.csv").write_text("a,b,\n7,0.5,\n3,1.5,\n9,4,\n")
    assert list(PCA(1).fit(path).transform(path).coords) == ["mode"]


def test_text_under_another_suffix_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "0.part").write_text(ROWS)
    with pytest.raises(PCADistError, match=r"0\.part is of no known format.* end in \.csv"):
        open_source(tmp_path / "0.part")
