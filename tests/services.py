"""Start and stop real processes on loopback."""

import http.client
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# A port that the system picks may go to another socket before a slow server has bound it. These
# lie below the system's range, each is handed out once, and each xdist worker has its own. Their
# order is unseeded on purpose, so that two runs on one machine do not ask for the same ones.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = iter(random.sample(range(10_000 + _WORKER % 64, 32_000, 64), 300))


def free_port():
    for port in _PORTS:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("no free port is left")


def wait_until(condition, seconds=90, pause=0.1):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(pause)
    return outcome


def answers(url):
    with suppress(OSError), urllib.request.urlopen(url, timeout=2):
        return True
    return False


@contextmanager
def running(module, *arguments, env=None):
    """`python -m module`, ended afterwards with all that it started. A failure shows its output."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-m", module, *map(str, arguments)],
            env=os.environ | (env or {}),
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            yield process
        except Exception as error:
            log.seek(0)
            error.add_note(f"{module} wrote:\n{log.read()[-3000:].decode(errors='replace')}")
            raise
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def alive(process):
    """For a condition, so that the wait for a server that has died ends at once."""
    assert process.poll() is None, f"{process.args} exited with {process.returncode}"
    return True


def run_command(*arguments, env=None, cwd=None):
    """`pca-dist` in a process of its own."""
    return subprocess.run(
        [sys.executable, "-m", "pca_dist", *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=480,
        check=False,
    )


@contextmanager
def dask_cluster(workers):
    """Yields the scheduler's address and the worker processes."""
    from distributed import Client

    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    sized = ["--nthreads", 1, "--no-nanny", "--memory-limit", "2GiB"]
    with ExitStack() as stack:
        stack.enter_context(running("dask", "scheduler", "--port", port, *quiet))
        processes = [
            stack.enter_context(running("dask", "worker", address, *quiet, *sized))
            for _ in range(workers)
        ]
        with Client(address, timeout=90, set_as_default=False) as client:
            wait_until(lambda: all(map(alive, processes)) and len(client.nthreads()) == workers)
        yield address, processes


@contextmanager
def s3_server():
    """Yields a `FaultyProxy` in front of moto."""
    port = free_port()
    options = ["-H", "127.0.0.1", "-p", port]
    with running("moto.server", *options) as server, FaultyProxy(port) as proxy:
        wait_until(lambda: alive(server) and answers(f"http://127.0.0.1:{port}"))
        yield proxy


class FaultyProxy:
    """Forwards HTTP to a loopback port, unless `fault(method, path)` returns an error status.

    `reword(status, content)` gives the body of each reply, to imitate another server.
    """

    def __init__(self, port):
        self.fault, self.reword = None, lambda status, content: content
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def forward(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, headers, content = (
                    proxy.fault and proxy.fault(self.command, self.path),
                    {},
                    b"",
                )
                if not status:
                    connection = http.client.HTTPConnection("127.0.0.1", port)
                    sent = {key: value for key, value in self.headers.items() if key != "Expect"}
                    connection.request(self.command, self.path, body, sent)
                    reply = connection.getresponse()
                    status, headers, content = reply.status, dict(reply.getheaders()), reply.read()
                    connection.close()
                    if content:
                        content = proxy.reword(status, content)
                        headers["Content-Length"] = len(content)
                self.send_response_only(status)
                for key, value in ({"Content-Length": len(content)} | headers).items():
                    if key not in ("Connection", "Transfer-Encoding"):
                        self.send_header(key, value)
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
