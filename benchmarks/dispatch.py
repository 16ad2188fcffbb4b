"""What the service adds to a job, beside procrastinate on the same PostgreSQL server."""

import time
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from sqlalchemy import insert, select, text

from benchmarks.support.tables import print_table
from tests.support.queue import Queue
from tests.support.servers import Postgres, Redis
from tests.support.stack import Cluster, Embedded
from ttbench_migrations import upgrade
from ttbench_store.database import Database
from ttbench_store.tables.jobs import JobRow

SMALLEST = [{"pattern": [0], "count": 1, "nruns": 1}]
SAMPLES, BATCH, USERS = 100, 1000, 10
IDLE_S = 0.05


def delay_s(stack):
    """From before the POST to the job's `started_at`."""
    submitted = time.time()
    job = stack.client.submit(SMALLEST)
    time.sleep(IDLE_S)  # the peer's client is quiet meanwhile too
    return stack.client.wait(job.id).started_at.timestamp() - submitted


def interleaved_medians(*measures):
    samples = []
    for _ in range(SAMPLES + 10):
        samples.append([time.sleep(IDLE_S) or measure() for measure in measures])
    return [median(each[10:]) for each in zip(*samples, strict=True)]


def jobs_a_second(stack):
    stack.client.drain_device("cpu")
    ids = [stack.client.submit(SMALLEST).id for _ in range(BATCH)]
    stack.client.resume_device("cpu")
    last = stack.client.wait(ids[-1])
    warm = stack.client.job(ids[1])  # the first opens the device again
    assert last.state == warm.state == "succeeded"
    return (BATCH - 2) / (last.started_at - warm.started_at).total_seconds()


def filled_queue(url, waiting):
    queue = Queue(Database(url))
    upgrade(queue.database)
    queue.registration = queue.add_device()
    for number in range(USERS):
        queue.add_user(f"user{number}", max_queued=10**6)
    first = queue.submit("user0")
    for number in range(1, 100):
        queue.submit(f"user{number % USERS}")
    with queue.database.write() as session:
        row = session.execute(select(JobRow.__table__).where(JobRow.id == first)).one()._asdict()
        del row["id"]
        if copies := [row | {"user": f"user{n % USERS}", "rank": 1} for n in range(waiting - 100)]:
            session.execute(insert(JobRow), copies)
        session.execute(text("ANALYZE"))
    return queue


def claim_s(queue):
    began = time.perf_counter()
    claim = queue.claim(queue.registration)
    took = time.perf_counter() - began
    queue.finish(queue.registration, claim)
    queue.submit(claim.user)
    return took


def row(what, ours, theirs, unit, scale=1):
    if theirs is None:
        return [what, f"{ours * scale:.1f} {unit}", "", ""]
    return [
        what,
        *(f"{each * scale:.1f} {unit}" for each in (ours, theirs)),
        f"{ours / theirs:.2f}",
    ]


def beside_the_peer(cluster, postgres):
    peer = None
    if find_spec("procrastinate"):
        from benchmarks.support.queue_peer import Peer

        peer = Peer(postgres.new_database())
    else:
        print("not found: procrastinate (pip install procrastinate)")
    with peer.worker() if peer else nullcontext() as next_start:
        theirs = [lambda: peer.delay_s(next_start)] if peer else []
        ours, *theirs = interleaved_medians(lambda: delay_s(cluster), *theirs)
    yield row("submission to start, median", ours, theirs[0] if peer else None, "ms", 1000)
    rates = jobs_a_second(cluster), peer and peer.jobs_a_second(BATCH)
    yield row("smallest jobs through one worker", *rates, "a second")


def main():
    with TemporaryDirectory() as name, Postgres(durable=True) as postgres, Redis() as redis:
        folder = Path(name)
        with Cluster(folder / "cluster", postgres.new_database(), redis.url) as cluster:
            cluster.start_worker(host="one")
            rows = list(beside_the_peer(cluster, postgres))
        with Embedded(folder / "embedded", "cpu") as stack:
            (delay,) = interleaved_medians(lambda: delay_s(stack))
        rows.append(row("submission to start, embedded", delay, None, "ms", 1000))
        print_table(["", "ttbench", "procrastinate", "ratio"], rows)

        long, short = (filled_queue(postgres.new_database(), size) for size in (100_000, 100))
        times = interleaved_medians(lambda: claim_s(long), lambda: claim_s(short))
        print_table(
            ["", "100,000 queued", "100 queued", "ratio"], [row("one claim", *times, "ms", 1000)]
        )


if __name__ == "__main__":
    main()
