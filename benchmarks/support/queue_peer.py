"""Procrastinate, a PostgreSQL job queue, with a task that only prints when it started."""

import logging
import subprocess
import sys
import time
from contextlib import contextmanager

import procrastinate


def make_app(url):
    logging.getLogger("procrastinate").setLevel(logging.ERROR)
    app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url))

    @app.task(name="empty")
    async def empty():
        print(time.time(), flush=True)

    return app, empty


class Peer:
    def __init__(self, url):
        self.url = url
        self.app, self.task = make_app(url)
        self.app.open()
        self.app.schema_manager.apply_schema()

    @contextmanager
    def worker(self):
        """Yields a call that gives the start time of the next job."""
        command = [sys.executable, "-m", __name__, self.url]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                yield lambda: float(process.stdout.readline())
            finally:
                process.terminate()

    def delay_s(self, next_start):
        submitted = time.time()
        self.task.defer()
        return next_start() - submitted

    def jobs_a_second(self, count):
        self.task.batch_defer(*[{}] * count)
        with self.worker() as next_start:
            starts = [next_start() for _ in range(count)]
        return (count - 1) / (starts[-1] - starts[0])


if __name__ == "__main__":
    make_app(sys.argv[1])[0].run_worker()
