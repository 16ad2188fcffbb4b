"""The executor's loop: open one device, then answer the worker until it hangs up."""

import signal
import traceback
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection

from ttbench.text import printable
from ttbench_backend import wire
from ttbench_backend.protocol import Backend, DeviceLost, Opening, Request
from ttbench_backend.registry import open_device

_MAX_ERROR_CHARACTERS = 2000


def serve(link: Connection) -> None:
    """Every reply is `{"value": ...}` or `{"error": text}`, the latter perhaps with `lost`."""
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        opening, _ = wire.receive(link)
        try:
            backend = open_device(Opening(**opening))
        except Exception as error:
            wire.send(link, _failure(error))
            return
        try:
            wire.send(link, {"value": vars(backend.describe())})
            while True:
                wire.send(link, _answer(backend, *wire.receive(link)))
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # it asks for just what comes next
            backend.close()


def _answer(backend: Backend, message: wire.Message, blobs: Mapping[str, bytes]) -> wire.Message:
    request = Request(**message["request"], blobs=blobs)
    try:
        if message["action"] == "check":
            return {"value": backend.check(request)}
        return {"value": vars(backend.run(request))}
    except DeviceLost as error:
        return _failure(error) | {"lost": True}
    except Exception as error:
        return _failure(error)


def _failure(error: Exception) -> wire.Message:
    traceback.print_exception(error)
    # ttnn ends its messages with a native backtrace, which belongs in the log alone.
    text = str(error).partition("backtrace:")[0].strip()
    return {"error": printable(text[:_MAX_ERROR_CHARACTERS]) or type(error).__name__}
