"""A lab of imaginary chips. Its jobs go through the real API and store, with made-up figures."""

import json
import random
from dataclasses import replace

from tests.support import clusters, own_code
from tests.support.queue import CARD, MOCK, SIMULATOR, Queue
from tests.support.results import measurement as past_result
from ttbench_backend.protocol import Outcome
from ttbench_store import attempts, workers
from ttbench_worker.measurement import measurement

CHIP, SECOND_CHIP = "lab2/0000:01:00.0", "lab2/0000:02:00.0"
SIMULATED_CHIP, MOCK_CHIP = "lab2/sim:blackhole", "lab2/mock:p150.yaml"
LONG_PATTERN = [index * index % 4099 for index in range(1100)]  # stored as a blob
MATMUL = {"op": "matmul", "inputs": [{"shape": [32, 32]}, {"shape": [32, 32]}]}

_TTNN = {"default": "0.80.0", "nightly": "0.81.0"}
_SENSORS = {"firmware": "19.1.0", "clock_mhz": 1350.0, "temperature_c": 51.5, "power_w": 74.0}


def gather(name, stride=1):
    """Each stride has a series of its own."""
    return {"name": name, "kernel": "gather", "pattern": f"UNIFORM:8:{stride}", "count": 64}


class Lab:
    def __init__(self, database, folder):
        self.queue = Queue(database)
        self.descriptor = clusters.p150(folder, 2).read_text()
        self._random = random.Random(1)
        self._posts, self._builds = {}, {}
        self.add(CHIP, replace(CARD, cluster=self.descriptor))
        self.add(SECOND_CHIP, CARD)
        self.add(SIMULATED_CHIP, SIMULATOR)
        self.add(MOCK_CHIP, MOCK)

    def add(self, name, description, **worker):
        self._builds[name] = {
            runtime: replace(description, software={"runtime": runtime, "ttnn": ttnn})
            for runtime, ttnn in _TTNN.items()
        }
        device = {"name": name, "identity": name, "spec": name.partition("/")[2], **worker}
        self._posts[name] = self.queue.write(
            workers.register, **device, runtimes=self._builds[name], lease_s=3600
        )

    def set_condition(self, name, condition, reason):
        self.queue.write(workers.set_condition, self._posts[name], condition, reason)

    def switch_off(self, *names):
        """By default, every device."""
        for name in names or self._posts:
            self.queue.write(workers.leave, self._posts[name])

    def run(self, client, cases, level=1.0, *, on=CHIP, runtime="default", **job):
        """Submit a job and serve it. `level` scales its figures; with None, its cases fail."""
        target = {"device": on, "runtime": runtime}
        job_id = client.submit({"cases": cases, "target": target, **job}).id
        self.serve(on, level)
        return job_id

    def commits(self, client, cases, levels, branch, first=0, **job):
        """Run a commit of the branch for each level, and return the jobs' ids."""
        labels = [
            {"branch": branch, "commit": f"{branch}-{first + number:03}"}
            for number in range(len(levels))
        ]
        return [
            self.run(client, cases, level, labels=each, **job)
            for level, each in zip(levels, labels, strict=True)
        ]

    def command(self, client, body, on, **ending):
        """Submit a command, and end it as `own_code.serve` does."""
        job_id = client.submit(body | {"target": {"device": on}}).id
        own_code.serve(self.queue, self._posts[on], **ending)
        return job_id

    def start(self, name):
        """Claim the device's next job, and leave it running."""
        return self.queue.claim(self._posts[name])

    def serve(self, name, level=1.0):
        claim = self.start(name)
        build = self._builds[name][claim.runtime]
        if claim.source:
            build = replace(build, software=build.software | {"source": "a digest"})
        sensors = _SENSORS if build.fidelity == "measured" else {}
        for number, case in enumerate(self.queue.read(attempts.next_cases, claim, 0)):
            result = measurement(claim, number, case, self._outcome(level), name, build, sensors)
            line = f"case {number} {'verified' if result.verified else 'failed'}"
            self.queue.write(attempts.record, claim, result, 0.001, line, "Größe: 64 µs\n")

    def past(self, levels, first_hour, **fields):
        """JSON Lines of one result an hour, such as another store exports."""
        results = (
            past_result(first_hour + number, self._noisy(level) * 1e-3, **fields)
            for number, level in enumerate(levels)
        )
        return b"".join(json.dumps(r.model_dump(mode="json")).encode() + b"\n" for r in results)

    def _outcome(self, level):
        if level is None:
            return Outcome(verified=False, error="element 3 is wrong", wrong_answer=True)
        best_s = self._noisy(level) * 1e-3
        figures = {"samples_s": [best_s * 1.004, best_s, best_s * 1.002], "cores": 1}
        return Outcome(verified=True, cache="warm", device_cycles=round(level * 5000), **figures)

    def _noisy(self, level):
        return level * self._random.gauss(1, 0.004)
