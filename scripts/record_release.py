"""Record what a release stores and answers, for the tests in tests/release to hold later code to.

Usage: record_release.py VERSION COMMIT. It needs git and PostgreSQL.
"""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.release.releases import RELEASES, Release, environment_of, extract, git


def main(version: str, revision: str) -> None:
    release = Release(version)
    if release in RELEASES:
        sys.exit(f"{version} is recorded already, and a release's records never change")
    with TemporaryDirectory(prefix="ttbench-release-") as name:
        folder = Path(name).resolve()
        tree = folder / "tree"
        if not extract(revision, tree):
            sys.exit(f"git has no commit {revision}")
        # Its own copy of the recorder would write among its own files, which are thrown away.
        shutil.rmtree(tree / "tests/release", ignore_errors=True)
        command = [sys.executable, "-m", "tests.release.record", version, tree, folder]
        if subprocess.run(command, cwd=tree, env=environment_of(tree)).returncode:
            sys.exit(f"{version} could not be recorded")
    release.write("commit.txt", git("rev-parse", f"{revision}^{{commit}}"))  # now tests see it


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
