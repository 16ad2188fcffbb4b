"""The releases that the promises cover: a folder of records for each, and its code from git."""

import gzip
import io
import json
import os
import subprocess
import tarfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
RECORDS = Path(__file__).parent / "records"


@dataclass(frozen=True)
class Release:
    version: str

    @property
    def commit(self):
        return self.read("commit.txt").decode().strip()

    def read(self, name):
        path = RECORDS / self.version / name
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    def load(self, name):
        return json.loads(self.read(name))

    def write(self, name, data):
        path = RECORDS / self.version / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(data, mtime=0) if path.suffix == ".gz" else data)

    def save(self, name, value):
        self.write(name, json.dumps(value, indent=1).encode() + b"\n")


RELEASES = [Release(path.parent.name) for path in sorted(RECORDS.glob("*/commit.txt"))]


def git(*words):
    """What git prints, or None if it fails or is not installed."""
    try:
        return subprocess.run(["git", *words], cwd=ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None


def extract(commit, folder):
    """Put the commit's files in the folder. False if the history lacks it."""
    archive = git("archive", commit)
    if archive:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extraction_filter = getattr(tarfile, "data_filter", None)
            files.extractall(folder)
    return bool(archive)


def environment_of(tree):
    """An environment with no ttbench settings, whose Python prefers that tree's code to today's.

    `tests` is a namespace package, so what the tree lacks of it comes from this checkout.
    """
    sources = sorted({path.parents[1] for path in tree.glob("*/ttbench*/__init__.py")})
    kept = {name: value for name, value in os.environ.items() if not name.startswith("TTBENCH_")}
    return kept | {"PYTHONPATH": os.pathsep.join(map(str, [*sources, tree, ROOT]))}
