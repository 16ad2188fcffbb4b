"""What a command left in its output folder. Every process of its has ended by now."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from ttbench.command.files import chunks_to_send, in_batches, manifest_of
from ttbench.errors import LimitReached
from ttbench.models.files import OUT_FOLDER, check_path
from ttbench_store import files
from ttbench_store.attempts import Claim
from ttbench_store.database import RetryingStore

MAX_FILES = 1000
MAX_BYTES = 256 * 2**20
_MAX_ENTRIES = 10 * MAX_FILES  # with folders and links


@dataclass
class Artifacts:
    files: dict[str, Path] = field(default_factory=dict)  # regular ones only
    warnings: list[str] = field(default_factory=list)
    excess: str | None = None  # the limit for which some are left out


def find_artifacts(folder: Path) -> Artifacts:
    """Past a limit, the smallest are kept."""
    sizes, skipped, is_whole = _list(folder)
    found, total = Artifacts(), 0
    for name in sorted(sizes, key=lambda name: (sizes[name], name))[:MAX_FILES]:
        if (total := total + sizes[name]) > MAX_BYTES:
            limit = f"{OUT_FOLDER} is over the limit of {MAX_BYTES >> 20} MiB"
            found.excess = f"{limit}, so {name!r} and any larger file are not kept"
            break
        found.files[name] = folder / name
    if len(sizes) > MAX_FILES or not is_whole:
        found.excess = (
            f"{OUT_FOLDER} is over the limit of {MAX_FILES:,} files, so some are not kept"
        )
    if skipped:
        more = f" and {len(skipped) - 1:,} more are" if skipped[1:] else " is"
        found.warnings.append(
            f"{min(skipped)[:100]!a}{more} left out: an artifact must be a regular file that can "
            "be read, with a short path in UTF-8"
        )
    found.files = dict(sorted(found.files.items()))
    return found


def _list(folder: Path) -> tuple[dict[str, int], list[str], bool]:
    """The files' sizes, the other things, and whether that is all."""
    sizes: dict[str, int] = {}
    skipped, waiting, seen = [], [""], 0
    while waiting:
        path = folder / (name := waiting.pop())
        try:
            status = path.lstat()
            if name:
                check_path(name)
            if stat.S_ISDIR(status.st_mode):
                with os.scandir(path) as entries:
                    for entry in entries:
                        if (seen := seen + 1) > _MAX_ENTRIES:
                            break
                        waiting.append(f"{name}/{entry.name}".removeprefix("/"))
            elif name and stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK):
                sizes[name] = status.st_size
            else:
                skipped.append(name or OUT_FOLDER)
        except FileNotFoundError:
            continue
        except (OSError, ValueError):
            skipped.append(name or OUT_FOLDER)
    return sizes, skipped, seen <= _MAX_ENTRIES


def store_artifacts(store: RetryingStore, claim: Claim, found: Artifacts) -> str | None:
    """Returns their manifest's digest. Doing it twice stores nothing twice."""
    if not found.files:
        return None
    manifest, user, quota = manifest_of(found.files), claim.user, claim.quota
    sources = [(file, found.files[file.path]) for file in manifest.files]
    try:
        while not (answer := store.write(files.add_manifest, user, manifest, quota)).digest:
            for batch in in_batches(chunks_to_send(sources, set(answer.missing))):
                store.write(files.add_chunks, user, batch, quota)
        return answer.digest
    except LimitReached:
        found.warnings.append(f"the artifacts would pass {user}'s quota: see `ttbench files`")
        return None
