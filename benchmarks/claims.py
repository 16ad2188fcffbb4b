"""64 workers on one PostgreSQL, with jobs that take no time and jobs that take a few seconds.

Each worker is a process that claims and records through the store, as a real one does, and sleeps
in place of running a case. The lock on claims is sampled from PostgreSQL's own `pg_locks`.
"""

import gc
import multiprocessing
import time
from statistics import mean

import psutil
from sqlalchemy import text

from benchmarks.support.tables import print_table
from tests.support.queue import CPU, Queue
from tests.support.servers import Postgres
from ttbench_backend.protocol import Outcome
from ttbench_migrations import upgrade
from ttbench_store import attempts
from ttbench_store.database import Database
from ttbench_store.jobs import service as jobs
from ttbench_worker.measurement import measurement

USERS, QUEUED, SPAN_S = 10, 1600, 10
WARM_UP_JOBS = 7  # for each worker; the driver prepares a statement at its sixth use
RUNS = [(1, 0), (64, 0), (64, 4)]  # workers, and the seconds that a case takes
_LOCKS = text("SELECT granted FROM pg_locks WHERE locktype = 'advisory'")
_DONE = text("SELECT count(*) FROM results")


def run_one(queue, registration, case_s):
    claim, outcome = queue.claim(registration), Outcome(verified=True, samples_s=[1e-3])
    (case,) = queue.read(attempts.next_cases, claim, 0)
    time.sleep(case_s)
    result = measurement(claim, 0, case, outcome, registration.device, CPU, {})
    queue.write(attempts.record, claim, result, case_s, "case 0", "")


def work(queue, registration, case_s):
    gc.freeze()  # or each process would copy the memory that it shares with the others
    while True:
        run_one(queue, registration, case_s)


def measure(url, workers, case_s):
    queue = Queue(Database(url, stall_s=5))
    upgrade(queue.database)
    registrations = [queue.add_device(f"host{n // 8}/cpu:{n % 8}") for n in range(workers)]
    for number in range(USERS):
        queue.add_user(f"user{number}", max_queued=QUEUED)
    plan = queue.plan()
    with queue.database.write() as session:
        for number in range(QUEUED):
            jobs.submit(session, f"user{number % USERS}", plan)
        session.execute(text("ANALYZE"))
    run_one(queue, registrations[0], 0)  # so that every process starts with compiled statements
    queue.database.close()
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=work, args=(queue, each, case_s)) for each in registrations]
    try:
        for process in processes:
            process.start()
        with queue.database.autocommit() as session:
            while session.scalar(_DONE) < WARM_UP_JOBS * workers:
                time.sleep(0.5)
            before, began, samples = session.scalar(_DONE), time.monotonic(), []
            psutil.cpu_percent()
            while time.monotonic() - began < SPAN_S:
                samples.append(session.scalars(_LOCKS).all())
                time.sleep(0.05)
            done, busy = session.scalar(_DONE), psutil.cpu_percent()
        assert done < QUEUED - workers, "the queue ran dry"
    finally:
        for process in processes:
            process.kill()
            process.join()
    return [
        str(workers),
        f"{case_s} s",
        f"{(done - before) / (time.monotonic() - began):.1f}",
        f"{workers / case_s:.0f}" if case_s else "",
        f"{busy:.0f}%",
        f"{mean(True in each for each in samples):.0%}",
        f"{mean(each.count(False) for each in samples):.1f}",
    ]


def main():
    with Postgres(durable=True) as postgres:
        rows = [measure(postgres.new_database(), *run) for run in RUNS]
    headers = ["jobs a second", "if the service were free", "CPUs busy", "lock held", "waiting"]
    print_table(["workers", "a case", *headers], rows)


if __name__ == "__main__":
    main()
