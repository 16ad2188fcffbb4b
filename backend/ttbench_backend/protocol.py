"""What a worker and its executor say to each other, and what a backend offers."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, Literal, Protocol

import numpy as np

from ttbench.hardware import BackendName, Description

Cache = Literal["warm", "disk", "cold"]
NOT_COMPILED = "its kernels do not compile"  # how the error of such a case starts
STAMPS_SWITCH = "TTBENCH_STAMPS"  # with `off`, ttnn's kernels are compiled without stamps

Message = dict[str, Any]

_MAX_REPLY_BYTES = 8 << 20


class DeviceLost(Exception):
    """The device is no longer open. This fails the case, and the next gets a new executor."""


@dataclass(frozen=True, kw_only=True)
class OpenRequest:
    """How to open a device. Which chips are visible is settled by the environment."""

    backend: BackendName
    fidelity: Literal["measured", "simulated", "mock"]
    card: str | None = None  # from sysfs, or the simulator's name; else the backend finds out
    cache_folder: str  # this device's and this library build's own, on local disk


@dataclass(frozen=True, kw_only=True)
class Request:
    """One settled case."""

    kind: str
    config: dict[str, Any]
    options: dict[str, Any]
    seed: int  # below 2**63 and new for every case, so that stale output cannot pass
    blobs: Mapping[str, bytes] = field(default_factory=dict)  # see ttbench.arrays


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How a case went. One that is not verified has an error and no figure."""

    verified: bool
    error: str | None = None
    wrong_answer: bool = False  # the device ran the case, and its output was not right
    unsupported: bool = False  # this simulator cannot run the case, which was not launched
    cache: Cache | None = None
    samples_s: list[float] = field(default_factory=list)  # empty on a simulator
    device_cycles: int | None = None
    cores: int | None = None
    max_abs_error: float | None = None
    pcc: float | None = None
    operations: int | None = None  # floating-point operations in one run
    software: dict[str, str] = field(default_factory=dict)  # beyond the description's


class Backend(Protocol):
    """An open device. A backend's `device` module makes one with `open_device(OpenRequest)`."""

    def describe(self) -> Description: ...

    def run(self, request: Request) -> Outcome:
        """Measure and verify a case. An exception fails the case, with its message."""

    def check(self, request: Request) -> dict[str, Any]:
        """Say what a case would need, without running it."""

    def close(self) -> None: ...


# Messages between a worker and its executor: a JSON frame, then a binary frame for each blob.


def send(
    connection: Connection, message: Message, blobs: Mapping[str, bytes] | None = None
) -> None:
    blobs = blobs or {}
    connection.send_bytes(json.dumps([message, list(blobs)], default=_plain).encode())
    for blob in blobs.values():
        connection.send_bytes(blob)


def receive(connection: Connection) -> tuple[Message, dict[str, bytes]]:
    message, digests = json.loads(connection.recv_bytes())
    return message, {digest: connection.recv_bytes() for digest in digests}


def receive_reply(connection: Connection) -> Message:
    """An executor may be running a user's code, so its reply is bounded, and has no blobs."""
    reply: Message = json.loads(connection.recv_bytes(_MAX_REPLY_BYTES))[0]
    return reply


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")
