"""The executor's loop: open one device, then answer the worker until it hangs up."""

import signal
import traceback
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

from ttbench.text import printable
from ttbench_backend import protocol
from ttbench_backend.protocol import Backend, DeviceLost, OpenRequest, Request

_MAX_ERROR_CHARACTERS = 2000

_MODULES = {
    "cpu": "ttbench_backend.cpu.device",
    "tenstorrent": "ttbench_backend.tenstorrent.device",
}


def serve(connection: Connection) -> None:
    """Every reply is `{"value": ...}` or `{"error": text}`, the latter perhaps with `lost`."""
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        opening, _ = protocol.receive(connection)
        try:
            backend = open_device(OpenRequest(**opening))
        except Exception as error:
            protocol.send(connection, _failure(error))
            return
        try:
            protocol.send(connection, {"value": vars(backend.describe())})
            while True:
                protocol.send(connection, _answer(backend, *protocol.receive(connection)))
        finally:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # it asks for just what comes next
            backend.close()


def _answer(
    backend: Backend, message: protocol.Message, blobs: Mapping[str, bytes]
) -> protocol.Message:
    request = Request(**message["request"], blobs=blobs)
    try:
        if message["action"] == "check":
            return {"value": backend.check(request)}
        return {"value": vars(backend.run(request))}
    except DeviceLost as error:
        return _failure(error) | {"lost": True}
    except Exception as error:
        return _failure(error)


def _failure(error: Exception) -> protocol.Message:
    traceback.print_exception(error)
    # ttnn ends its messages with a native backtrace, which belongs in the log alone.
    text = str(error).partition("backtrace:")[0].strip()
    return {"error": printable(text[:_MAX_ERROR_CHARACTERS]) or type(error).__name__}


# The backends. Each is a module with `open_device(OpenRequest)`, and a line in `_MODULES`.


def open_device(opening: OpenRequest) -> Backend:
    backend: Backend = import_module(_MODULES[opening.backend]).open_device(opening)
    return backend
