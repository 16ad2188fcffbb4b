"""ttnn's compiled kernels on disk: seeing them change, and keeping them within bounds."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from ttbench_backend.protocol import Cache

MAX_KERNEL_CACHE_BYTES = 2 * 2**30


@dataclass
class CacheWatch:
    state: Cache = "warm"


@dataclass(frozen=True)
class KernelCache:
    """The folder that `TT_METAL_CACHE` names. Each build of a kernel has a folder in it."""

    folder: Path
    max_bytes: int = MAX_KERNEL_CACHE_BYTES

    def binaries(self) -> set[tuple[Path, int]]:
        """Each binary with its time of writing. Loading rewrites `.xip.elf`, so it is left out."""
        return {
            (path, path.stat().st_mtime_ns)
            for build in self._builds()
            for path in build.glob("*/*.elf")
            if not path.name.endswith(".xip.elf")
        }

    def trim(self) -> None:
        """Delete the builds loaded longest ago, until the rest are within the bound."""
        builds = [(*_last_use_and_size(build), build) for build in self._builds()]
        kept = 0
        for _, size, build in sorted(builds, reverse=True):
            kept += size
            if kept > self.max_bytes:
                shutil.rmtree(build)

    def _builds(self) -> list[Path]:
        return [path for path in self.folder.glob("tt-metal-cache*/kernels/*/*") if path.is_dir()]


def _last_use_and_size(build: Path) -> tuple[float, int]:
    files = [path.stat() for path in build.rglob("*") if path.is_file()]
    return max((file.st_mtime for file in files), default=0), sum(file.st_size for file in files)
