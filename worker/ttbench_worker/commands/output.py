"""A command's output, on its way into the job's log while it runs."""

import codecs
import io
import os
import re
import selectors
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import groupby
from operator import itemgetter
from threading import Event, Thread

from ttbench.text import printable
from ttbench_store import attempts
from ttbench_store.attempts import Claim, ClaimLost
from ttbench_store.database import RetryingStore

MAX_CHARACTERS = 16 * 2**20  # of one job

_STORE_EVERY_S = 0.2
_PIECE_CHARACTERS = 2**16
_MOST_TURNS = 16  # of the streams in one write. Past that, each stream's text is stored as one
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class LiveOutput:
    """One thread reads and another stores, so a slow database never holds a command up.

    Only one command's output is captured at a time, and notes are made between commands.
    """

    def __init__(self, store: RetryingStore, claim: Claim, owner: tuple[int, int] | None) -> None:
        self._store, self._claim, self._owner = store, claim, owner
        self._stored = self._length = claim.log_length
        self._pieces: deque[tuple[str, str]] = deque()
        self._is_holding = False

    @property
    def is_full(self) -> bool:
        return self._length > MAX_CHARACTERS

    def note(self, line: str) -> None:
        self._add("stderr", f"ttbench: {line}\n")
        self._flush()

    @contextmanager
    def holding(self, holds: bool) -> Iterator[None]:
        """What is printed meanwhile is dropped, unless `release` is called."""
        self._is_holding, self._length = holds, 0 if holds else self._stored
        try:
            yield
        finally:
            self._pieces.clear()
            self._is_holding, self._length = False, self._stored

    def release(self, printed: str) -> None:
        """Store what was held, if the log has room, and what an executor printed."""
        if self._is_holding and self._stored + self._length > MAX_CHARACTERS:
            self._pieces.clear()
        self._is_holding = False
        self._add("stderr", printed)
        self._flush()

    @contextmanager
    def capture(self, *streams: str) -> Iterator[list[int]]:
        """A pipe for each stream. Leave only once nothing writes to them."""
        pipes, done = [os.pipe() for _ in streams], Event()
        readers = {reader: stream for (reader, _), stream in zip(pipes, streams, strict=True)}
        with ExitStack() as cleanup:
            cleanup.callback(self._flush)
            for work in (partial(self._read, readers, done), partial(self._keep_storing, done)):
                (thread := Thread(target=work, daemon=True)).start()
                cleanup.callback(thread.join)
            cleanup.callback(done.set)
            for _, writer in pipes:
                cleanup.callback(os.close, writer)
                if self._owner:  # or it could not open /dev/stdout
                    os.fchown(writer, *self._owner)
            yield [writer for _, writer in pipes]

    def _read(self, readers: dict[int, str], done: Event) -> None:
        with ExitStack() as cleanup, selectors.DefaultSelector() as pipes:
            for reader in readers:
                cleanup.callback(os.close, reader)
                text = codecs.getincrementaldecoder("utf-8")("replace")
                lines = io.IncrementalNewlineDecoder(text, translate=True)
                pipes.register(reader, selectors.EVENT_READ, lines)
            while pipes.get_map():
                ready = pipes.select(_STORE_EVERY_S)
                if done.is_set() and (self.is_full or not pipes.select(0)):
                    break  # with no sandbox, a stray process may still hold a pipe
                for key, _ in ready:
                    if not (data := os.read(key.fd, _PIECE_CHARACTERS)):
                        pipes.unregister(key.fd)
                    self._add(readers[key.fd], _COLOUR.sub("", key.data.decode(data, not data)))

    def _keep_storing(self, done: Event) -> None:
        while not done.wait(_STORE_EVERY_S):
            self._flush()

    def _add(self, stream: str, text: str) -> None:
        if text and not self.is_full:
            self._length += len(text := printable(text))
            self._pieces.append((stream, text))

    def _flush(self) -> None:
        if self._is_holding:
            return
        runs = _joined([self._pieces.popleft() for _ in range(len(self._pieces))])
        if len(runs) > _MOST_TURNS:
            runs = _joined(sorted(runs, key=itemgetter(0)))
        pieces = [
            (stream, text[start : start + _PIECE_CHARACTERS])
            for stream, text in runs
            for start in range(0, len(text), _PIECE_CHARACTERS)
        ]
        if pieces:
            with suppress(ClaimLost):  # the heartbeat notices too, and stops the command
                self._store.write(attempts.add_output, self._claim, self._stored, pieces)
            self._stored += sum(len(text) for _, text in pieces)


def _joined(pieces: list[tuple[str, str]]) -> list[tuple[str, str]]:
    runs = groupby(pieces, key=itemgetter(0))
    return [(stream, "".join(text for _, text in run)) for stream, run in runs]
