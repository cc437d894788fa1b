"""URLs with and without secrets, paths as Windows spells them, and faults that will not pass."""

import ntpath
import os
import traceback
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest

from pca_dist import PCA, PCADistError, load
from pca_dist.config import make_config
from pca_dist.errors import OutputExistsError, ParameterError, TransientError
from pca_dist.sources import locations
from pca_dist.store import drafts, files, publishing, records
from pca_dist.store.folders import Folder
from tests.oracles import assert_exact, decaying, write_array
from tests.services import FaultyProxy, free_port

SECRETS = ["a/hunter2", "/hunter2", "12/hunter2", "a?hunter2", "a#b/hunter2", "a@b/hunter2"]
SECRETS += ["[hunter2", "a://hunter2", "a b\\hunter2", "a:b+/hunter2=", "℀hunter2", "a\n/hunter2"]


def assert_refused_in_silence(location):
    with pytest.raises(ParameterError, match="URL") as refusal:
        make_config({"source": "x.zarr", "output": location})
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize("scheme", ["s3", "https", "ftp", "abfs", "file", "simplecache::s3"])
def test_a_secret_of_any_characters_is_refused_and_not_repeated(scheme):
    for secret in SECRETS:
        assert_refused_in_silence(f"{scheme}://key:{secret}@host/x.zarr")


@pytest.mark.parametrize(
    "url",
    [
        "https://hunter2@host/x.zarr",
        "https://host/x.zarr?hunter2",
        "https://host/x.zarr#token=hunter2",
        "s3://bucket/x#1.zarr?signature=hunter2",
        "abfs://container@account.dfs.core.windows.net/x.zarr?sig=hunter2",
        "abfs://container@account:hunter2/x.zarr",
        str(Path("s3://key:hunter2@bucket/x.zarr")),
    ],
)
def test_a_secret_in_another_place_is_refused_too(url):
    assert_refused_in_silence(url)


@pytest.mark.parametrize(
    "url",
    [
        "abfs://container@account.dfs.core.windows.net/x.zarr",
        "abfss://my-container@account/runs/a@b.zarr",
        "s3://bucket/ann@example.org/12:00/x.zarr",
        "s3://bucket/run#1/year=2020/what?.zarr",
        "s3://tenant:bucket/x.zarr",
        "s3://arn:aws:s3:us-east-1:123456789012:accesspoint/point/a@b.zarr",
        "hf://datasets/owner/name@main/x.zarr",
        "http://127.0.0.1:8000/@owner/x.zarr",
        "http://[::1]:8000/x@2.zarr",
    ],
)
def test_a_url_without_secrets_is_kept(url):
    assert locations.normalise(url) == url


def test_a_file_url_is_the_path_that_it_stands_for(tmp_path):
    for path in (tmp_path / "a b@c#1é.zarr", tmp_path / "100%25.zarr"):
        path.mkdir()
        for url in (path.as_uri(), f"file://{path}", f"file://localhost{path}"):
            assert locations.normalise(url) == str(path)


@pytest.mark.usefixtures("no_retry_delays")
@pytest.mark.parametrize(("status", "tries"), [(401, 1), (403, 1), (410, 1), (429, 4), (503, 4)])
@pytest.mark.slow
def test_only_a_reply_that_may_pass_is_tried_again(status, tries):
    requests = []
    with FaultyProxy(free_port()) as server:
        server.fault = lambda method, path: requests.append(path) or status
        url = f"{server.address}/x.zarr/zarr.json"
        with pytest.raises(PCADistError, match=str(status)) as caught:
            locations.retrying(f"read {url}", lambda: files.read_file(url), remote=True)
        assert len(requests) == tries
        assert ("credentials" in str(caught.value)) == (status in (401, 403))
        with pytest.raises(PCADistError) as caught:
            PCA(2).fit(f"{server.address}/x.zarr")
        assert isinstance(caught.value, TransientError) == (tries > 1)


@pytest.fixture
def windows(monkeypatch):
    """Windows's rules for paths, on a machine where none of them exists."""
    monkeypatch.setattr(locations, "os", SimpleNamespace(**vars(os) | {"path": ntpath}))


@pytest.mark.usefixtures("windows")
@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("C:/data/runs/../m.zarr/", r"C:\data\m.zarr"),
        (PureWindowsPath("C:/data/m.zarr"), r"C:\data\m.zarr"),
        ("m.zarr", r"D:\configs\m.zarr"),
        (r"\data\m.zarr", r"D:\data\m.zarr"),
        ("//server/share/m.zarr", r"\\server\share\m.zarr"),
        ("file:///C:/my%20data/m.zarr", r"C:\my data\m.zarr"),
        (r"file://C:\a@b\m.zarr", r"C:\a@b\m.zarr"),
        ("file://server/share/m.zarr", r"\\server\share\m.zarr"),
    ],
)
def test_windows_paths_get_one_spelling(given, path):
    assert locations.normalise(given, PureWindowsPath("D:/configs")) == path


@pytest.mark.usefixtures("windows")
@pytest.mark.parametrize("folder", ["C:\\", r"C:\data", "\\\\server\\share\\", r"\\?\C:\long"])
def test_drafts_and_versions_lie_where_windows_expects_them(folder):
    output = PureWindowsPath(folder, "m.zarr")
    assert drafts.beside(str(output), "previous") == str(output.with_name(".m.zarr.previous"))
    assert PureWindowsPath(drafts.draft_beside(str(output))).parent == output.parent
    assert Folder(str(output)).path("versions/1.json") == str(output / "versions" / "1.json")
    assert list(locations.parents(str(output))) == list(map(str, output.parents))
    assert drafts.beside("s3://bucket/m.zarr", "previous") == "s3://bucket/.m.zarr.previous"


@pytest.mark.usefixtures("windows")
@pytest.mark.parametrize("root", ["C:", r"\\server\share"])
def test_the_guard_on_outputs_knows_windows_spellings(root, monkeypatch):
    source = rf"{root}\Data\x.zarr"
    for output in (
        source.upper(),
        f"{root}/data/X.zarr/inner",
        rf"{root.lower()}\data",
        f"{root}/",
    ):
        with pytest.raises(OutputExistsError, match="inside the input"):
            publishing.apart_from(output, [source])
    for output in (rf"{source}2", r"E:\Data\x.zarr"):
        assert publishing.apart_from(output, [source]) == output
    monkeypatch.setattr(publishing, "is_model_folder", rf"{root}\model".__eq__)
    with pytest.raises(OutputExistsError, match="inside the model folder"):
        publishing.apart_from(rf"{root}\model\versions\m.zarr", [source])


def test_the_guard_on_outputs_knows_other_names_of_one_folder(tmp_path, monkeypatch):
    """A link that is not seen as one is what another letter case is on macOS or exFAT."""
    source = write_array(tmp_path / "x.zarr", decaying(20, 4), (10, 4))
    (tmp_path / "X.ZARR").symlink_to(source)
    monkeypatch.setattr(os.path, "realpath", str)
    with pytest.raises(OutputExistsError, match="inside the input"):
        publishing.apart_from(tmp_path / "X.ZARR/inner", [str(source)])
    assert locations.is_within("s3a://bucket/x.zarr/inner", "s3://bucket/x.zarr")
    assert not locations.is_within("s3://bucket/X.zarr/inner", "s3://bucket/x.zarr")


def test_saving_keeps_to_what_windows_lets_a_process_do(tmp_path, monkeypatch):
    """No rename onto a folder or of what is open, no open folder, no flush of a read-only file."""
    modes, busy = {}, [PermissionError(13, "The file is in use")]

    def replace(source, target):
        if busy:
            raise busy.pop()
        assert not os.path.isdir(target)
        os.replace(source, target)

    def open_file(path, mode):
        assert not os.path.isdir(path)
        modes[path] = mode
        return os.open(path, mode)

    strict = SimpleNamespace(**vars(os) | {"name": "nt", "replace": replace, "open": open_file})
    for module in (files, records):
        monkeypatch.setattr(module, "os", strict)
    (tmp_path / "m.zarr").mkdir()
    for count in (2, 3):
        PCA(count).fit(decaying(30, 5)).save(tmp_path / "m.zarr", overwrite=True)
    records.flush_tree(str(tmp_path / "m.zarr"))
    assert set(modes.values()) == {os.O_RDWR}
    assert_exact(load(tmp_path / "m.zarr"), decaying(30, 5))
