"""Upgrading a store that the first release made, and killing the upgrade halfway.

    python -m benchmarks.migration [--size 1000000] [--database sqlite|postgresql]

The peer is that release, storing the same results in the same run.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from sqlalchemy import text

from benchmarks.history import new_sqlite_url
from benchmarks.support import past_results
from benchmarks.support.tables import print_table
from tests.release.releases import RELEASES, environment_of, extract
from tests.support.servers import Postgres, postgres_programs
from ttbench.models.filters import ChangeFilter
from ttbench_store.database import Database
from ttbench_store.results import changes

# The release's own code runs this. It prints each marked change's id and note.
OLD_PROGRAM = """
import json, runpy, sys, types
from ttbench.models.filters import ChangeFilter
from ttbench_store.database import Database
from ttbench_store.results import changes

past, url, size = runpy.run_path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
past["fill"](url, size)
database, user, notes = Database(url), types.SimpleNamespace(name="ada"), {}
for case in past["SLOWED"]:
    series = past["series_of"](past["case_config"](case))
    for change in changes.page(database, ChangeFilter(series=series)).items:
        with database.write() as session:
            notes[change.id] = changes.mark(session, change.id, user, series).expected.note
print(json.dumps(notes))
"""


def store_with_release(tree, url, size):
    command = [sys.executable, "-c", OLD_PROGRAM, past_results.__file__, url, str(size)]
    output = subprocess.check_output(command, env=environment_of(tree), cwd=tree)
    return {int(number): note for number, note in json.loads(output).items()}


def upgrade(url, kill_at=None):
    """Run the command. Return how many results it had done when it ended, or was killed."""
    command = [Path(sys.executable).with_name("ttbench"), "db", "upgrade"]
    environment, done = os.environ | {"TTBENCH_DATABASE_URL": url}, 0
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, **pipes) as process:
        for line in process.stderr:
            if found := re.search(r"([\d,]+) of", line):
                done = int(found[1].replace(",", ""))
            if kill_at and done >= kill_at:
                time.sleep(0.2)  # into the next batch
                process.kill()
                return done
    assert process.returncode == 0, line
    return done


def measure(name, tree, url, size):
    start = time.perf_counter()
    notes = store_with_release(tree, url, size)
    storing, start = time.perf_counter() - start, time.perf_counter()
    killed_at = upgrade(url, kill_at=size // 2)
    upgrade(url)
    upgrading = time.perf_counter() - start
    with closing(Database(url)) as database:
        with database.read() as session:
            in_lines = session.scalar(text("SELECT sum(revision) FROM lines"))
        marked = [
            change
            for series in set(notes.values())
            for change in changes.page(database, ChangeFilter(series=series, expected=True)).items
        ]
    kept = sum(notes.get(change.id) == change.expected.note for change in marked)
    return [
        name,
        f"{killed_at:,}",
        f"{in_lines:,}",
        f"{kept} of {len(notes)}",
        f"{upgrading:.0f}",
        f"{upgrading / storing:.2f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--database", choices=["sqlite", "postgresql"], help="else both")
    arguments, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        if not extract(RELEASES[0].commit, tree := Path(scratch) / "release"):
            print("not found: the first release (clone with its history)")
            return
        if arguments.database != "postgresql":
            rows.append(measure("SQLite", tree, new_sqlite_url(scratch), arguments.size))
        if arguments.database != "sqlite" and not postgres_programs():
            print("not found: PostgreSQL (install postgresql)")
        elif arguments.database != "sqlite":
            with Postgres(durable=True) as server:
                rows.append(measure("PostgreSQL", tree, server.new_database(), arguments.size))
    headers = ["Killed after", "Results in lines", "Marks kept", "Seconds", "Of the time to store"]
    print_table(["", *headers], rows)


if __name__ == "__main__":
    main()
