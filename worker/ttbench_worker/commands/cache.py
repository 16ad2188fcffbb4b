"""What a host keeps for one user between jobs: builds, wheels, kernels and `$TTBENCH_CACHE`.

Each is an entry: a folder, beside a file that holds its size. The workers of a host share them, so
a job locks the files of those that it uses, and only an entry that nobody has locked is evicted.
"""

import errno
import fcntl
import os
import shutil
import stat
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from ttbench_worker.commands.caps import size_of

_EVICTED = "evicted.txt"


class UserCache:
    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder, self._max_bytes = folder, max_bytes
        self._locks = ExitStack()
        self._notes: dict[str, IO[bytes]] = {}
        self._changed: set[str] = set()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def use(self, name: str, *, changes: bool = False) -> Path:
        """The entry's path, which may not exist yet. It is kept until `close`."""
        while name not in self._notes:
            note = self._locks.enter_context(self._note(name))
            fcntl.flock(note, fcntl.LOCK_SH)
            if os.fstat(note.fileno()).st_nlink:  # else it was evicted just now
                os.utime(note.fileno())
                self._notes[name] = note
        if changes:
            self._changed.add(name)
        return self._folder / name

    def size(self, name: str) -> int:
        """As it was when a job last changed it."""
        return _noted(self._notes[name])

    def publish(self, name: str, finished: Path) -> None:
        """Move a build in, whole or not at all. If another worker was first, its build stays."""
        entry = self.use(name, changes=True)
        # Or a power cut could leave the name without the contents.
        subprocess.run(["sync", "--file-system", finished], stderr=subprocess.DEVNULL)
        try:
            finished.rename(entry)
        except OSError:
            if not entry.exists():
                raise

    def take_evicted(self) -> list[str]:
        """The entries that were evicted since this was last asked."""
        with suppress(FileNotFoundError):
            names = (file := self._folder / _EVICTED).read_text().split()
            file.unlink()
            return names
        return []

    def close(self, trash: Path) -> None:
        """Move the entries that were used longest ago to `trash`, until the rest fit."""
        with self._locks:
            for name in self._changed:
                size = min(size_of([self._folder / name], self._max_bytes), self._max_bytes + 1)
                os.pwrite(self._notes[name].fileno(), b"%-20d" % size, 0)
        kept = 0
        for name in self._by_last_use() if self._changed else []:
            with self._note(name) as note:
                if kept + _noted(note) <= self._max_bytes or not self._evict(name, note, trash):
                    kept += _noted(note)

    def _evict(self, name: str, note: IO[bytes], trash: Path) -> bool:
        try:
            fcntl.flock(note, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        if os.fstat(note.fileno()).st_nlink:
            trash.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                (self._folder / name).rename(trash / name)
            with (self._folder / _EVICTED).open("a") as evicted:
                print(name, file=evicted)
            (self._folder / f"{name}.size").unlink()
        return True

    def _note(self, name: str) -> IO[bytes]:
        return os.fdopen(os.open(self._folder / f"{name}.size", os.O_RDWR | os.O_CREAT), "r+b")

    def _by_last_use(self) -> list[str]:
        times = {}
        for note in self._folder.glob("*.size"):
            with suppress(FileNotFoundError):
                times[note.stem] = note.stat().st_mtime_ns
        return sorted(times, key=times.__getitem__, reverse=True)


def _noted(note: IO[bytes]) -> int:
    text = os.pread(note.fileno(), 20, 0).strip()
    return int(text) if text.isdigit() else 0


def remove(path: Path) -> None:
    """Delete what a command left, however deep or unreadable. It follows no link."""
    with suppress(OSError, RecursionError):  # the usual cases, which need no process
        # `rmtree` opens its top before it looks at it, and that could be a link or a FIFO.
        if stat.S_ISDIR(path.lstat().st_mode):
            shutil.rmtree(path)
        else:
            path.unlink()
    if not os.path.lexists(path):
        return
    if subprocess.run(["rm", "-rf", "--", path], stderr=subprocess.DEVNULL).returncode:
        if not path.is_symlink():
            subprocess.run(["chmod", "-R", "u+rwX", "--", path], stderr=subprocess.DEVNULL)
        if subprocess.run(["rm", "-rf", "--", path], stderr=subprocess.DEVNULL).returncode:
            raise OSError(errno.ENOTEMPTY, f"{path.name} cannot be deleted")
