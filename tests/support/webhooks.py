"""A receiver of webhooks on the loopback address."""

import json
import queue
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread
from typing import NamedTuple

import standardwebhooks

from ttbench.models.notifications import NewWebhook
from ttbench_store.notifications import webhooks
from ttbench_store.users import service as users


def store_webhook(database, user, url, **settings):
    """Add one whatever hosts the API lists, as if the list had changed since."""
    with database.write() as session:
        new = NewWebhook(url=url, **settings)
        return webhooks.add(session, users.get(session, user), new, "/".join(url.split("/")[:3]))


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes

    def verified(self, secret):
        """The message, if the reference library accepts its signature."""
        standardwebhooks.Webhook(secret).verify(self.body, self.headers)
        return json.loads(self.body)


class Receiver:
    """It gives the raw `replies` in turn, and then 204. While `open` is clear, it gives none."""

    def __init__(self, *replies):
        self.replies, self.open, self.connections = list(replies), Event(), 0
        self.received = queue.Queue()
        self.open.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def handle(self):
                receiver.connections += 1
                super().handle()

            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                receiver.received.put(Received(self.path, dict(self.headers), body))
                receiver.open.wait()
                self.wfile.write(receiver.replies.pop(0) if receiver.replies else reply(204))

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # the sender hangs up on a long reply
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.host}"

    def __enter__(self):
        Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self._server.shutdown()
        self._server.server_close()

    def take(self, timeout=60):
        return self.received.get(timeout=timeout)


def reply(status, *headers, body=""):
    return "\r\n".join([f"HTTP/1.0 {status} X", *headers, "", body]).encode()
