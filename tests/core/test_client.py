from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from ttbench import Client
from ttbench.errors import InvalidInput, Unavailable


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
