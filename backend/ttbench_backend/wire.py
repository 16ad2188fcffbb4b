"""Messages between a worker and its executor: a JSON frame, then a binary frame for each blob."""

import json
from collections.abc import Mapping
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

Message = dict[str, Any]


def send(link: Connection, message: Message, blobs: Mapping[str, bytes] | None = None) -> None:
    blobs = blobs or {}
    link.send_bytes(json.dumps([message, list(blobs)], default=_plain).encode())
    for blob in blobs.values():
        link.send_bytes(blob)


def receive(link: Connection) -> tuple[Message, dict[str, bytes]]:
    message, digests = json.loads(link.recv_bytes())
    return message, {digest: link.recv_bytes() for digest in digests}


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")
