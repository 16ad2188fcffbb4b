"""A device's compiled kernels on disk: a folder for each build, and finding damage in it.

ttnn and Numba load whatever file they find, so one that a power cut left short would fail every
case that needs it. Both write a new file and rename it, and never change one in place. A file that
keeps its inode and loses its checksum is therefore damaged, and so is a malformed ELF.
"""

import json
import os
import re
import shutil
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_SPARE_CACHES = 2
# This leaves out temporary files, and the `.xip.elf` that each load rewrites.
_COMPILED = re.compile(r"\w+\.(elf|o|h\.gch)|.+\.nb[ci]")
_ELF_MAGIC = b"\x7fELF"
_ELF32 = 1
_ELF32_SECTION_TABLE = struct.Struct("<32xI10xHH2x")  # its offset, size of an entry, and length


class KernelCache:
    """The cache of one build. Those of the builds that were used longest ago are removed."""

    def __init__(self, device_folder: Path, digest: str) -> None:
        self.folder = device_folder / "cache" / digest
        self._aside = device_folder / "damaged-cache"
        self._checksums = self.folder / "checksums.json"
        self._sound: dict[str, tuple[int, int, int]] = {}  # the files as they were when last read

    def prepare(self, runtimes: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self.folder.touch()
        others = [other for other in newest_first(self.folder.parent) if other != self.folder]
        for stale in others[runtimes - 1 + _SPARE_CACHES :]:
            shutil.rmtree(stale, ignore_errors=True)

    def inspect(self) -> str | None:
        """Name a damaged file. If there is none, record the checksums of the new files."""
        recorded, checksums = self._recorded(), {}
        for name, status in self._files():
            stamp = (status.st_ino, status.st_size, status.st_ctime_ns)
            if self._sound.get(name) == stamp and name in recorded:
                checksums[name] = recorded[name]
                continue
            try:
                contents = (self.folder / name).read_bytes()
            except OSError:
                return name
            checksums[name] = [status.st_ino, zlib.crc32(contents)]
            before = recorded.get(name, checksums[name])
            altered = before != checksums[name] and before[:1] == [status.st_ino]
            if altered or (name.endswith((".elf", ".o")) and not _is_whole_elf(contents)):
                return name
            self._sound[name] = stamp
        self._sound = {name: self._sound[name] for name in checksums}
        if checksums != recorded:
            with suppress(OSError):  # a full disk
                self._checksums.write_text(json.dumps(checksums))
        return None

    def set_aside(self) -> None:
        """Leave an empty cache. Only the latest damaged one is kept, for people to look at."""
        shutil.rmtree(self._aside, ignore_errors=True)
        self.folder.rename(self._aside)
        self.folder.mkdir()

    def _recorded(self) -> dict[str, list[int]]:
        try:
            return {
                name: list(pair) for name, pair in json.loads(self._checksums.read_text()).items()
            }
        except (OSError, ValueError, TypeError, AttributeError):  # it can be damaged too
            return {}

    def _files(self) -> Iterator[tuple[str, os.stat_result]]:
        for folder, _, names in os.walk(self.folder):
            for name in filter(_COMPILED.fullmatch, names):
                path = Path(folder, name)
                with suppress(FileNotFoundError):
                    yield str(path.relative_to(self.folder)), path.stat()


def newest_first(folder: Path) -> list[Path]:
    return sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime_ns, reverse=True)


def _is_whole_elf(contents: bytes) -> bool:
    """Linkers put the table of sections last, so a short file lacks it, or has zeros there."""
    if not contents.startswith(_ELF_MAGIC) or len(contents) < _ELF32_SECTION_TABLE.size:
        return False
    if contents[len(_ELF_MAGIC)] != _ELF32:  # no chip has 64-bit cores yet
        return True
    offset, entry_size, entries = _ELF32_SECTION_TABLE.unpack_from(contents)
    end = offset + entry_size * entries
    return end <= len(contents) and any(contents[end - entry_size : end])
