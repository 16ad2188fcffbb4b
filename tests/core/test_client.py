import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from ttbench import Client
from ttbench.errors import InvalidInput, LimitReached, Unavailable


def test_a_web_page_in_place_of_the_api_is_named(tmp_path):
    (tmp_path / "login.html").write_text("<h1>Log in</h1>")

    class AlwaysThePage(SimpleHTTPRequestHandler):
        def translate_path(self, _path):
            return str(tmp_path / "login.html")

    with HTTPServer(("127.0.0.1", 0), AlwaysThePage) as server:
        Thread(target=server.handle_request).start()
        with pytest.raises(InvalidInput, match="gave a web page"):
            Client(f"http://127.0.0.1:{server.server_port}/v1/", "token").me()


def test_a_malformed_token_is_not_echoed():
    with pytest.raises(InvalidInput) as refusal:
        Client("http://127.0.0.1", "ttb_secret\nmore")
    assert "secret" not in str(refusal.value)


def test_the_address_that_a_killed_service_left_is_not_used(tmp_path, monkeypatch):
    monkeypatch.delenv("TTBENCH_URL", raising=False)
    monkeypatch.setenv("TTBENCH_DATA", str(tmp_path))
    (tmp_path / "url").write_text("http://127.0.0.1:1")
    with pytest.raises(Unavailable, match="no service found"):
        Client()


def error_from_a_proxy(kind, status, headers, body=b""):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        Thread(target=server.handle_request).start()
        with pytest.raises(kind, match=f"answered {status}") as refusal:
            Client(f"http://127.0.0.1:{server.server_port}", "token").me()
    return refusal.value


@pytest.mark.parametrize("body", [b"", b"<h1>Down</h1>", b"\xff", b"[]", b'{"title": "Down"}'])
def test_a_proxys_own_problem_is_reported_by_its_status(body):
    error = error_from_a_proxy(Unavailable, 502, {"Content-Type": "application/problem+json"}, body)
    assert error.field is None


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), ("Sun, 06 Nov 1994 08:49:37 GMT", 0), ("soon", 1), ("", 1)]
)
def test_retry_after_in_any_form(header, seconds):
    assert error_from_a_proxy(LimitReached, 429, {"Retry-After": header}).retry_after == seconds


def test_a_date_to_retry_at_becomes_seconds():
    tomorrow = {"Retry-After": formatdate(time.time() + 86_400, usegmt=True)}
    assert 86_000 < error_from_a_proxy(LimitReached, 429, tomorrow).retry_after <= 86_400
