"""What the client's methods share."""

import json
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from ttbench.client.http import Connection
from ttbench.errors import Unavailable
from ttbench.history.lines import spell_option

JobData = dict[str, Any] | list[Any]
JobBody = JobData | bytes

LONG_POLL_S = 30
_OUTAGE_S = 60
JSON = {"Content-Type": "application/json"}
BINARY = {"Content-Type": "application/octet-stream"}


class Calls(Connection):
    """The base of each feature's part of `Client`."""

    def _post_again(self, route: str, body: bytes, headers: Mapping[str, object]) -> bytes:
        """For a request that does no harm twice. An outage of a minute is ridden out."""
        outage = Outage()
        while True:
            try:
                return self._request("POST", route, content=body, headers=headers).content
            except Unavailable as error:
                outage.wait_or_raise(error)


class Outage:
    def __init__(self) -> None:
        self._since: float | None = None

    def wait_or_raise(self, error: Unavailable, deadline: float = float("inf")) -> None:
        self._since = self._since or time.monotonic()
        if time.monotonic() > min(self._since + _OUTAGE_S, deadline):
            raise error
        time.sleep(0.5)


def encode(body: JobBody) -> bytes:
    return body if isinstance(body, bytes) else json.dumps(body, separators=(",", ":")).encode()


def query_of(filters: Mapping[str, Any], include_all: bool = False) -> dict[str, Any]:
    query: dict[str, Any] = {"include": "all" if include_all else None, **filters}
    if labels := query.pop("labels", None):
        query["label"] = [f"{key}={value}" for key, value in labels.items()]
    if options := query.pop("options", None):
        query["option"] = [f"{key}={spell_option(value)}" for key, value in options.items()]
    return query


def segment(name: str) -> str:
    return quote(name, safe="", errors="surrogateescape").replace(".", "%2E")
