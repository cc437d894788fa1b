"""Sources and results on a real S3 server, with faults injected on the way to it."""

import itertools
from collections import Counter

import fsspec
import numpy as np
import pytest
import xarray as xr

from pca_dist import PCA, PCADistError, load
from pca_dist.errors import TransientError
from tests.oracles import assert_exact, climate_field, write_field

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_retry_delays")]


@pytest.fixture
def source(s3):
    return write_field(f"{s3.url}/x.zarr", climate_field(), {"time": 12})


def test_fit_from_and_to_s3_leaks_no_credentials(s3, source, command):
    done = command("fit", source, f"{s3.url}/r.zarr", "-k", 3)
    assert done.returncode == 0, done.stderr
    pca = load(f"{s3.url}/r.zarr")
    assert_exact(pca, climate_field())
    np.testing.assert_allclose(
        xr.open_zarr(f"{s3.url}/r.zarr").scores, pca.transform(climate_field())
    )
    system = fsspec.filesystem("s3", use_listings_cache=False)
    assert sorted(path.split("/")[-1] for path in system.ls(s3.url)) == ["r.zarr", "x.zarr"]
    assert not any(
        b"dummy" in blob for blob in system.cat(system.find(f"{s3.url}/r.zarr")).values()
    )


@pytest.mark.parametrize(
    "url", ["s3://id:hunter2@bucket/x.zarr", "http://127.0.0.1:9/x.zarr?sig=hunter2"]
)
def test_a_url_with_secrets_is_refused_without_repeating_them(tmp_path, command, url):
    done = command("fit", url, tmp_path / "r.zarr")
    assert done.returncode == 2
    assert "environment" in done.stderr
    assert "hunter2" not in done.stderr + done.stdout


def test_passing_faults_are_retried(s3, source):
    failures = iter([503, 500])
    s3.fault = lambda method, path: path.endswith("sst/c/2/0/0") and next(failures, None)
    assert_exact(PCA(3).fit(source), climate_field())
    assert next(failures, None) is None


@pytest.mark.parametrize("status", [403, 404, 500])
def test_a_failed_read_is_never_taken_for_a_missing_chunk(s3, source, status):
    s3.fault = lambda method, path: path.endswith("sst/c/2/0/0") and status
    with pytest.raises(PCADistError, match="sst/c/2/0/0") as caught:
        PCA(3).fit(source)
    assert isinstance(caught.value, TransientError) == (status == 500)


def test_a_failed_listing_is_never_taken_for_an_empty_store(s3, source):
    s3.fault = lambda method, path: "prefix=x.zarr%2Fsst" in path and 500
    with pytest.raises(TransientError):
        PCA(3).fit(source)


def test_a_missing_source_is_named(s3):
    with pytest.raises(FileNotFoundError, match=r"nothing\.zarr"):
        PCA(3).fit(f"{s3.url}/nothing.zarr")


def test_each_file_of_a_draft_is_written_once_and_large_ones_arrive_whole(s3):
    model, written = PCA(3).fit(np.random.default_rng(0).random((20, 3000))), Counter()
    s3.fault = lambda method, path: written.update([path] * (method == "PUT" and ".draft-" in path))
    model.save(f"{s3.url}/m.zarr")
    again = {path.split("/", 3)[3] for path, count in written.items() if count > 1}
    assert again == {"zarr.json"}  # which seals it
    xr.testing.assert_identical(load(f"{s3.url}/m.zarr").to_dataset(), model.to_dataset())


def test_an_outage_at_any_point_of_an_overwrite_leaves_a_whole_result(s3):
    values, output = climate_field().values[:, 0], f"{s3.url}/m.zarr"
    old, new = (PCA(k, solver="randomized").fit(values) for k in (2, 3))
    old.save(output)
    writes = itertools.count()
    s3.fault = lambda method, path: method not in ("GET", "HEAD") and next(writes) < 0
    old.save(output, overwrite=True)
    total, failures = next(writes), 0
    for allowed in range(total - 1, 0, -(total // 7)):
        writes = itertools.count()
        s3.fault = lambda method, path, at=allowed, n=writes: (
            method not in ("GET", "HEAD") and next(n) >= at and 403
        )
        try:
            new.save(output, overwrite=True)
            expected = [3]
        except PCADistError:
            expected = [2, 3]
            failures += 1
        s3.fault = None
        assert load(output).n_components_ in expected
        old.save(output, overwrite=True)
        assert load(output).n_components_ == 2
    assert failures
