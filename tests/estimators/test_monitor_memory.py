"""A check stays within its memory limit, or is refused before it reads values."""

import dask.array as da
import numpy as np
import pytest

from pca_dist import PCA, Monitor
from pca_dist.errors import MemoryLimitError
from tests.oracles import peak_bytes, process, write_array


@pytest.mark.parametrize("shift", [0, 50], ids=["healthy", "all anomalies"])
@pytest.mark.slow
def test_a_long_check_stays_within_the_limit(tmp_path, shift):
    draw, limit = process(8, seed=0), 48 * 2**20
    monitor = Monitor(PCA(3)).fit(draw(1000))
    monitor.estimator_.set_params(memory_limit=limit)
    source = write_array(tmp_path / "x.zarr", draw(500_000) + shift, (10_000, 8))
    check, peak = peak_bytes(lambda: monitor.check(source))
    assert peak < limit
    assert check.anomaly.mean() == pytest.approx(1 if shift else 0.01, abs=0.01)
    np.testing.assert_array_equal(check.q_limit, monitor.q_limit_)


def test_a_check_whose_result_cannot_be_held_reads_nothing():
    def unreadable(block):
        raise AssertionError("a block was read")

    monitor = Monitor(PCA(3, memory_limit="700MiB")).fit(process(8, seed=0)(200))
    samples = da.empty((50_000_000, 8), chunks=(1_000_000, 8))
    with pytest.raises(MemoryLimitError, match="50,000,000 samples needs"):
        monitor.check(samples.map_blocks(unreadable, meta=np.empty((0, 0))))


def test_the_command_refuses_a_long_check_before_it_calibrates(tmp_path, command):
    draw, model = process(8, seed=0), tmp_path / "model.zarr"
    PCA(3).fit(draw(200)).save(model)  # from memory, so calibrating would fail
    with open(source := tmp_path / "long.npy", "wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (100_000_000, 8)}
        np.lib.format.write_array_header_1_0(file, header)
        file.truncate(file.tell() + 100_000_000 * 8 * 4)  # a sparse file
    done = command("monitor", model, source, tmp_path / "check.zarr", "--memory-limit", "2GiB")
    assert (done.returncode, "samples needs" in done.stderr) == (2, True)
