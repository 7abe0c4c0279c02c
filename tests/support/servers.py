"""Real servers on loopback."""

import contextlib
import socket
import subprocess

import pytest

from support.cli import need
from support.devices import wait_until

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
  access_log access.log; log_not_found off;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
  server { listen 127.0.0.1:%d; root .; dav_methods PUT; create_full_put_path on; client_max_body_size 8m; }
}
"""


@pytest.fixture
def port():
    with reserved_port() as number:
        yield number


@contextlib.contextmanager
def reserved_port():
    """It stays ours, so that nobody else answers there once the server has ended."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


@contextlib.contextmanager
def serving(port, argv, **options):
    def listens():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    need(argv[0])
    with subprocess.Popen(argv, **options) as server:
        try:
            wait_until(listens)
            yield
        finally:
            server.terminate()


@contextlib.contextmanager
def results_store(kind, port, folder):
    """Yield the address of a store for `[results] remote`."""
    folder.mkdir(exist_ok=True)
    if kind == "folder":
        yield str(folder / "passes")
    elif kind == "redis":
        argv = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--requirepass", "hunter2x"]
        with serving(port, argv, cwd=folder, stdout=subprocess.DEVNULL):
            yield f"redis://:hunter2x@127.0.0.1:{port}"
    else:
        (folder / "nginx.conf").write_text(NGINX % port)
        with serving(port, ["/usr/sbin/nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"]):
            yield f"http://127.0.0.1:{port}/passes"
