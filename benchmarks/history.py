"""Queries, comparison, import and export on a long history, over HTTP to a real API process.

    python -m benchmarks.history [--size 1000000] [--database sqlite|postgresql] [--only PART]

Two stores are served at once, one with a tenth of the results, and requests alternate between them.
The stores that are queried hold the service's own results, and others take the imports.
Each exports its oldest tenth, or everything with --export-all, which takes minutes more.
"""

import argparse
import sqlite3
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import httpx
import numpy as np
import psutil
import psycopg

from benchmarks.support import past_results
from benchmarks.support.tables import print_table
from tests.support.results import hour
from tests.support.servers import Postgres, postgres_programs
from tests.support.stack import Cluster
from ttbench.settings import Settings
from ttbench_store.database import Database
from ttbench_store.results import detection

REQUESTS = 40
SLOW_REQUESTS = 5
LEAST_SIZE = 70_000  # so that the smaller store holds every series that is asked for


def new_sqlite_url(folder):
    return f"sqlite:///{tempfile.mkdtemp(dir=folder)}/db"


@contextmanager
def serve(url, folder):
    broker = Settings(data=folder, broker_url=None).broker
    with Cluster(folder, url, broker) as stack, closing(Database(url)) as database:
        headers = {"Authorization": f"Bearer {stack.token}"}
        with httpx.Client(base_url=stack.url, headers=headers, timeout=600) as http:
            yield SimpleNamespace(
                database=database, http=http, client=stack.client, pid=stack.api.pid
            )


@contextmanager
def watched(store):
    """Times a block, and finds the peak memory of the API with its children."""
    api, done, found = psutil.Process(store.pid), threading.Event(), SimpleNamespace(mb=0)

    def watch():
        while not done.wait(0.2 if found.mb else 0.01):
            with suppress(psutil.NoSuchProcess):
                family = [api, *api.children(recursive=True)]
                found.mb = max(found.mb, sum(each.memory_info().rss for each in family) / 1e6)

    threading.Thread(target=watch, daemon=True).start()
    start = time.perf_counter()
    yield found
    found.seconds = time.perf_counter() - start
    done.set()


@contextmanager
def other_writer(database):
    """Finds the longest that a worker would have waited to write."""
    done, waits = threading.Event(), [0.0]

    def write():
        while not done.wait(0.5):
            start = time.perf_counter()
            with database.write() as session:
                session.connection()
            waits.append(time.perf_counter() - start)

    threading.Thread(target=write, daemon=True).start()
    yield waits
    done.set()


def raw_load_rate(url, file):
    """The peer: the same lines, unread, into one column with no index."""
    start = time.perf_counter()
    with file.path.open() as lines:
        if url.startswith("sqlite"):
            with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as raw, raw:
                raw.execute("CREATE TABLE lines (line text)")
                raw.executemany("INSERT INTO lines VALUES (?)", zip(lines, strict=True))
        else:
            with psycopg.connect(url) as raw:
                raw.execute("CREATE TABLE lines (line text)")
                with raw.cursor().copy("COPY lines FROM STDIN") as copy:
                    while chunk := lines.read(2**20):
                        copy.write(chunk)
    return file.size / (time.perf_counter() - start)


def settle(database):
    """What autovacuum would do within minutes, perhaps in the middle of the timings."""
    if database.engine.dialect.name == "postgresql":
        with database.engine.execution_options(no_transaction=True).connect() as server:
            server.exec_driver_sql("VACUUM ANALYZE")


def transfer(store, file, raw_rate):
    """Import the history, export some of it, and return a row of the table."""
    with (
        watched(store) as importing,
        other_writer(store.database) as waits,
        file.path.open("rb") as lines,
    ):
        assert store.client.import_results(lines).added == file.size
    with watched(store) as exporting:
        chunks = store.client.export(until=past_results.time_of(file.exported))
        assert sum(chunk.count(b"\n") for chunk in chunks) == file.exported
    rate = file.size / importing.seconds
    return [
        f"{file.size:,}",
        f"{rate:,.0f}",
        f"{rate / raw_rate:.3f}",
        f"{importing.mb:.0f}",
        f"{max(waits):.2f}",
        f"{file.exported:,}",
        f"{file.exported / exporting.seconds:,.0f}",
        f"{exporting.mb:.0f}",
    ]


def fill(url, size):
    """Store the history with jobs at both ends of it, and look for its changes."""
    past_results.fill(url, size)
    last = size // past_results.CASES + 1
    with closing(Database(url)) as database:
        jobs = [past_results.add_job(database, run) for run in (-1, last, last + 1)]
        with database.read() as session:
            start, lines = time.perf_counter(), detection.pending(session)
        while detection.catch_up(database):
            pass
        print(f"{size:,} results: {lines:,} lines analysed in {time.perf_counter() - start:.0f} s")
        settle(database)
    return {"jobs": jobs, "last": last}


def queries(store, middle):
    ordinary = past_results.series_of(past_results.case_config(1234))
    canary = past_results.series_of(past_results.CANARY)
    deep = store.http.get("/v1/results", params={"until": hour(1), "limit": 1}).json()["next"]
    filters = [
        "kind=spatter", "kind=op", "kernel=scatter", "backend=cpu", "arch=wormhole", "card=n150",
        "fidelity=simulated", f"device={past_results.RETIRED['name']}",
        f"device={past_results.CHIPS[1]['name']}", "user=former", "user=user3", "verified=false",
        "label=commit=0000002", "label=branch=main", "kernel=gather&user=user3&label=branch=main",
        "label=branch=main&label=commit=0000002", "label=branch=main&backend=cpu",
        "branch=main", "branch=topic", "option=cores=130", "option=cores=1", "retracted=true",
        "retracted=false",
    ]  # fmt: skip
    results = {"no filter": ""} | {f"`{each}`": each for each in filters}
    results |= {
        "`job_id`, the oldest": f"job_id={store.jobs[0]}",
        "`series`": f"series={canary}",
        "`since`": f"since={middle:%Y-%m-%dT%H:%M}",
        "`until`": f"until={middle:%Y-%m-%dT%H:%M}",
        "a page 99% of the way down": f"cursor={deep}",
    }
    return {name: f"/v1/results?{query}" for name, query in results.items()} | {
        "a page of series": "/v1/series",
        "a page of series, of a retired chip": f"/v1/series?device={past_results.RETIRED['name']}",
        "a page of changes": "/v1/changes",
        "a page of changes, of one branch": "/v1/changes?branch=main",
        "one series, of one case in 3,400": f"/v1/series/{ordinary}",
        "one series, of 1% of all results": f"/v1/series/{canary}",
    }


def slow_queries(store):
    _, base, head = store.jobs
    by_label = f"base=label:commit={store.last:07x}&head=label:commit={store.last + 1:07x}"
    sides = {
        "two jobs": f"base={base}&head={head}",
        "`previous` and a job": f"base=previous&head={head}",
        "two commits, by label": by_label,
        "a label of 75% of all results, and a job": f"base=label:branch=main&head={head}",
    }
    return {f"comparing {name}": f"/v1/compare?{query}" for name, query in sides.items()} | {
        "text that no name has": "/v1/results?name=none",
        "a page of series, counting one branch": "/v1/series?branch=topic",
    }


def alternate(stores, paths, repeats, percentile):
    """Rows of each request's milliseconds in both stores, after one request that is not timed."""
    for name in paths[0]:
        times = [[], []]
        for _ in range(repeats + 1):
            for store, by_name, taken in zip(stores, paths, times, strict=True):
                start = time.perf_counter()
                store.http.get(by_name[name]).raise_for_status()
                taken.append(1000 * (time.perf_counter() - start))
        small, large = (np.percentile(taken[1:], percentile) for taken in times)
        yield [name, f"{small:.1f}", f"{large:.1f}", f"{large / small:.2f}"]


def measure_transfers(new_url, folder, files):
    headers = ["Results", "Imported a second", "Of the raw load's rate", "Peak MB"]
    headers += ["Longest wait to write (s)", "Exported", "A second", "Peak MB"]
    for file in files:
        past_results.write(file.path, file.size)
    raw_rate, rows = raw_load_rate(new_url(), files[0]), []
    for file in files:
        with serve(new_url(), folder) as store:
            rows.append(transfer(store, file, raw_rate))
    print_table(headers, rows)


def measure_queries(new_url, folder, files):
    sizes, urls = [f"{file.size:,}" for file in files], [new_url() for _ in files]
    facts = [fill(url, file.size) for url, file in zip(urls, files, strict=True)]
    with ExitStack() as stack:
        stores = [stack.enter_context(serve(url, folder)) for url in urls]
        paths = []
        for store, file, known in zip(stores, files, facts, strict=True):
            vars(store).update(known)
            paths.append(queries(store, past_results.time_of(file.size // 2)))
        rows = alternate(stores, paths, REQUESTS, 95)
        print_table(["Pages of 100, p95 (ms)", *sizes, "Ratio"], rows)
        rows = alternate(stores, list(map(slow_queries, stores)), SLOW_REQUESTS, 50)
        print_table(["Of 3,400 cases, median (ms)", *sizes, "Ratio"], rows)


PARTS = {"transfers": measure_transfers, "queries": measure_queries}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000, help="results in the larger store")
    parser.add_argument("--database", choices=["sqlite", "postgresql"], help="else both")
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--export-all", action="store_true")
    arguments = parser.parse_args()
    if arguments.size < LEAST_SIZE:
        parser.error(f"--size must be {LEAST_SIZE} or more")
    parts = [PARTS[arguments.only]] if arguments.only else PARTS.values()
    with tempfile.TemporaryDirectory() as name:
        folder, files = Path(name), []
        for size in (arguments.size // 10, arguments.size):
            path = folder / f"{size}.jsonl"
            exported = size if arguments.export_all else size // 10
            files.append(SimpleNamespace(path=path, size=size, exported=exported))
        if arguments.database != "postgresql":
            print("## SQLite\n")
            for measure in parts:
                with tempfile.TemporaryDirectory() as scratch:
                    measure(partial(new_sqlite_url, scratch), folder, files)
        if arguments.database == "sqlite":
            return
        if not postgres_programs():
            print("not found: PostgreSQL (install postgresql)")
            return
        print("## PostgreSQL\n")
        with Postgres(durable=True) as server:
            for measure in parts:
                measure(server.new_database, folder, files)


if __name__ == "__main__":
    main()
