"""What executors print: kept in two files of bounded size, and in memory until it is taken."""

import os
import selectors
import threading
from contextlib import suppress
from pathlib import Path

from ttbench.text import printable

MAX_FILE_BYTES = 4 << 20
MAX_PENDING_BYTES = 64 << 10
_TAIL_LINES = 20
_TAIL_WIDTH = 300


class ExecutorLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._pipe: int | None = None
        self._pending = b""
        self._recent = b""

    def new_pipe(self) -> int:
        """The end that a new executor writes to. The caller closes it."""
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        self._catch_up()
        with self._lock:
            self._pipe, self._recent = reader, b""
        threading.Thread(target=self._pump, args=(reader,), daemon=True).start()
        return writer

    def take(self) -> str:
        """The output since the last call, or its end if there is too much."""
        self._catch_up()
        with self._lock:
            pending, self._pending = self._pending, b""
        return _text(pending)

    def note(self, line: str) -> None:
        """Add a line of the worker's own."""
        self._catch_up()
        data = f"{line}\n".encode(errors="replace")
        with self._lock:
            self._pending += data
            self._store(data)

    def begin_request(self) -> None:
        """What was printed until now cannot explain a failure that follows."""
        self._catch_up()
        with self._lock:
            self._recent = b""

    def recent(self) -> str:
        """The output since the latest executor or request began, whether taken or not."""
        self._catch_up()
        return _text(self._recent)

    def tail(self) -> str:
        lines = [line[:_TAIL_WIDTH] for line in self.recent().splitlines() if line.strip()]
        return "\n".join(lines[-_TAIL_LINES:])

    def _pump(self, pipe: int) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            while selector.select():
                with self._lock:
                    if not self._read(pipe):
                        self._pipe = None if self._pipe == pipe else self._pipe
                        break
        os.close(pipe)

    def _catch_up(self) -> None:
        """What was printed before a reply must be here when the reply is."""
        with self._lock:
            if self._pipe is not None:
                self._read(self._pipe)

    def _read(self, pipe: int) -> bool:
        """False once every writer is gone."""
        try:
            data = os.read(pipe, 1 << 16)
        except BlockingIOError:
            return True
        if data:
            self._pending = (self._pending + data)[-MAX_PENDING_BYTES:]
            self._recent = (self._recent + data)[-MAX_PENDING_BYTES:]
            self._store(data)
        return bool(data)

    def _store(self, data: bytes) -> None:
        with suppress(OSError):  # a full disk must not stall the executor
            with self._path.open("ab") as file:
                file.write(data)
                full = file.tell() >= MAX_FILE_BYTES
            if full:
                self._path.replace(self._path.with_suffix(".log.1"))


def _text(data: bytes) -> str:
    return printable(data.decode(errors="replace"))
