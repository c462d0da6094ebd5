"""A server on the loopback interface that can be busy, and can cut an answer short."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from upscale_cli import download


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.rpartition("/")[2]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requests.append((name, start))
        if server.refusals.get(name):
            status, wait = server.refusals[name].pop(0)
            self.send_response(status)
            if wait:
                self.send_header("Retry-After", wait)
            return self.end_headers()
        if name not in server.files:
            return self.send_error(404)
        start *= server.ranges
        body = server.files[name][start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body[: server.cut[name].pop(0)] if server.cut.get(name) else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
    server.files, server.requests, server.cut, server.refusals, server.ranges = {}, [], {}, {}, True
    server.url = f"http://127.0.0.1:{server.server_port}/"
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "PAUSE", 0)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()
    server.server_close()
