"""Files on a web server that serves byte ranges."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from pca_dist import PCA
from tests.oracles import assert_exact, decaying

VALUES = decaying(40, 5)
FRAME = pd.DataFrame(VALUES, columns=list("abcde"))
WRITERS = {
    "x.parquet": FRAME.to_parquet,
    "x.csv.gz": FRAME.to_csv,
    "x.npy": lambda path: np.save(path, VALUES),
    "x.npz": lambda path: np.savez_compressed(path, x=VALUES),
    "x.nc": xr.Dataset({"x": (("time", "place"), VALUES)}).to_netcdf,
}


@pytest.fixture
def url(tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = (tmp_path / self.path[1:]).read_bytes()
            wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            content = content[int(wanted[1]) : int(wanted[2]) + 1] if wanted else content
            self.send_response(206 if wanted else 200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content if self.command == "GET" else b"")

        def do_HEAD(self):
            self.do_GET()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_is_read_from_its_url(tmp_path, url, name):
    WRITERS[name](tmp_path / name)
    assert_exact(PCA(2).fit(f"{url}/{name}"), VALUES)
