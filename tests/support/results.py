"""Results for tests and benchmarks, with real configurations and made-up figures."""

from datetime import datetime, timedelta, timezone
from functools import cache

from ttbench.kinds import get_kind
from ttbench.models.results import Measurement
from ttbench.models.users import NewUser
from ttbench_store import results
from ttbench_store.tables.jobs import JobRow
from ttbench_store.tables.users import UserRow

START = datetime(2024, 1, 1, tzinfo=timezone.utc)
CHIP = {"name": "lab/0000:01:00.0", "backend": "tenstorrent", "arch": "blackhole", "card": "p150a"}
CPU = {"name": "lab/cpu", "backend": "cpu", "arch": "x86_64", "card": "Some CPU"}
SPATTER_SUITE = """[{"name": "dense", "pattern": "UNIFORM:8:1", "count": 1024},
{"kernel": "Scatter", "pattern": "UNIFORM:2048:2", "count": 10}]"""
SPATTER_TABLE = """
Running Spatter version 2.1.0
Compiler: GNU ver. 12.2.0
Backend: OpenMP
Aggregate Results? NO

config         bytes          time(s)        bw(MB/s)
0              65536          4e-06          16384
1              163840         2e-05          8192
"""


def hour(number):
    return START + timedelta(hours=number)


@cache
def config(pattern="UNIFORM:8:1", kernel="gather", count=1024):
    suite = get_kind("spatter").resolve(
        [{"kernel": kernel, "pattern": pattern, "count": count}], {}
    )
    return suite.cases[0].config


def measurement(at=0, time_s=1e-3, **fields):
    """A verified result of the hour `at`. With no time it has no figures."""
    figures = {}
    if time_s is not None:
        samples = [time_s * factor for factor in (1.004, 1, 1.002, 1.006, 1.001)]
        figures = {"samples_s": samples, "time_s": time_s, "bandwidth_mb_s": 65536 / time_s / 1e6}
    usual = {
        "kind": "spatter",
        "user": "ada",
        "created_at": hour(at),
        "config": config(),
        "verified": True,
        "fidelity": "measured",
        "bytes": 65536,
        "device": CHIP,
    }
    return Measurement(**usual | figures | fields)


def store(database, measurements):
    with database.write() as session:
        results.add(session, list(measurements))


def store_job(database, measurements, state="succeeded", parent_id=None):
    """Store a job that has these results, as cases 0, 1, 2..., and return its id."""
    with database.write() as session:
        if session.get(UserRow, "ada") is None:
            ada = NewUser(name="ada").model_dump()  # a row, as older releases run this too
            session.add(UserRow(**ada, created_at=hour(0), used_s=0, used_at=hour(0)))
            session.flush()
        job = JobRow(
            user="ada",
            kind="spatter",
            labels={},
            rank=0,
            timeout_s=600,
            warnings=[],
            role="run",
            parent_id=parent_id,
            device_class="blackhole/p150a",
            runtime="default",
            state=state,
            cases_total=len(measurements),
            submitted_at=START,
            queued_at=START,
        )
        session.add(job)
        session.flush()
        cases = enumerate(measurements)
        results.add(session, [m.model_copy(update={"job_id": job.id, "case": n}) for n, m in cases])
        return job.id
