"""A real identity provider on this machine, and signing in through it without a browser."""

import re
import sys
from threading import Thread
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest


class Provider:
    """`oidc-provider-mock`, which is made to check PKCE as well."""

    def __init__(self, **options):
        if sys.version_info < (3, 12):
            pytest.skip("oidc-provider-mock needs Python 3.12")
        import oidc_provider_mock
        from werkzeug.serving import make_server

        app = oidc_provider_mock.app(require_nonce=True, **options)
        app.before_request(self._check_pkce)
        app.after_request(self._edit_reply)
        self._server = make_server("127.0.0.1", 0, app, threaded=True)
        self._challenges = {}
        self.url = f"http://localhost:{self._server.server_port}"  # another site than ttbench's
        self.settings = {
            "oidc_issuer": self.url,
            "oidc_client_id": "lab",
            "oidc_client_secret": "s",
        }
        self.edit_tokens = None  # a test's function from one reply of tokens to another

    def __enter__(self):
        Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add(self, subject, **claims):
        httpx.put(f"{self.url}/users/{subject}", json=claims).raise_for_status()

    def _check_pkce(self):
        from authlib.oauth2.rfc7636 import create_s256_code_challenge
        from flask import request

        if request.path == "/oauth2/token":
            challenge = create_s256_code_challenge(request.form["code_verifier"])
            if self._challenges.get(request.form["code"]) != challenge:
                return {"error": "invalid_grant", "error_description": "PKCE failed"}, 400
        return None

    def _edit_reply(self, reply):
        from flask import json, request

        if code := query_of(reply.headers.get("location", "")).get("code"):
            assert request.args["code_challenge_method"] == "S256"
            self._challenges[code] = request.args["code_challenge"]
        if reply.mimetype == "text/html":  # its pages would fetch styles from the internet
            reply.data = re.sub(
                r"<link[^>]*>", '<link rel="icon" href="data:,">', reply.get_data(as_text=True)
            )
        if request.path == "/oauth2/token" and self.edit_tokens:
            reply.data = json.dumps(self.edit_tokens(reply.json))
        return reply


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def authorize(browser, subject, **changes):
    """Go to the provider and back. Gives the browser's secret, and the callback's parameters."""
    begun = browser.post("/login/oidc").json()
    url = httpx.URL(begun["url"]).copy_merge_params(changes)
    return begun["secret"], query_of(httpx.post(url, data={"sub": subject}).headers["location"])


def finish(browser, secret, callback):
    headers = {"Authorization": f"Bearer {secret}"}
    return browser.post("/login/callback", json=callback, headers=headers)
