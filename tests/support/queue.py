"""The queue, driven through the store as an API and its workers would drive it."""

import json
from dataclasses import replace
from datetime import timedelta

from sqlalchemy import update

from tests.support.clusters import pinned
from ttbench.hardware import Description
from ttbench.models.users import NewUser
from ttbench.submission.planning import plan_job
from ttbench_backend.protocol import Outcome
from ttbench_store import attempts, workers
from ttbench_store.database import RetryingStore, now
from ttbench_store.devices import reservations
from ttbench_store.devices import service as devices
from ttbench_store.jobs import service as jobs
from ttbench_store.tables.devices import DeviceRow
from ttbench_store.tables.jobs import JobRow
from ttbench_store.users import service as users
from ttbench_worker.measurement import measurement

CASE = {"kernel": "gather", "pattern": "UNIFORM:8:1", "count": 4, "nruns": 1}
ENDLESS = {**CASE, "delta": 0, "count": 2**40}
CPU = Description(
    backend="cpu", arch="x86_64", card="Test CPU", fidelity="measured", cores=2,
    host_memory_bytes=2**34,
)  # fmt: skip
_CHIP = {
    "backend": "tenstorrent", "arch": "blackhole", "cores": 130, "grid": (13, 10),
    "host_memory_bytes": 2**36, "dram_bytes": 2**35, "dram_banks": 8, "l1_bytes": 1_400_000,
    "dram_alignment": 64, "l1_alignment": 16, "circular_buffers": 64,
}  # fmt: skip
CARD = Description(card="p150a", fidelity="measured", **_CHIP)
SIMULATOR = Description(card="wolfpine", fidelity="simulated", **_CHIP)
MOCK = Description(card="p150", fidelity="mock", **_CHIP)


class Queue(RetryingStore):
    def add_user(self, name, **settings):
        token = self.write(users.add, NewUser(name=name, **settings), "a test").token
        return self.read(users.authenticate, token)

    def add_device(
        self, name="host/cpu", description=CPU, runtimes=("default",), identity=None, **worker
    ):
        """`worker` may give `commands` and `no_commands`."""
        return self.write(
            workers.register,
            name=name,
            identity=identity or name,
            spec=name.partition("/")[2],
            runtimes=dict.fromkeys(runtimes, description),
            lease_s=600,
            **worker,
        )

    def add_machine(self, path, host="lab", description=CARD, **worker):
        """A worker for each chip on PCIe of the cluster file, called HOST/N."""
        return [
            self.add_device(
                f"{host}/{chip}",
                replace(description, cluster=text, mesh=(1, chips)),
                **{"pool": host, **worker},
            )
            for chip, (text, chips) in pinned(path).items()
        ]

    def plan(self, cases=1, **job):
        body = {"cases": [CASE] * cases if isinstance(cases, int) else cases, **job}
        return plan_job(json.dumps(body).encode(), self.read(devices.all_devices))

    def submit(self, user="ann", cases=1, **job):
        return self.write(jobs.submit, user, self.plan(cases, **job)).id

    def job(self, job_id):
        return self.read(jobs.get, job_id)

    def device(self, registration):
        return self.read(devices.get, registration.device)

    def claim(self, registration):
        return self.write(attempts.claim, registration)

    def record(self, registration, claim, number=0, *, verified=True, output=""):
        case = self.read(attempts.next_cases, claim, number)[0]
        outcome = Outcome(verified=verified, error=None if verified else "wrong", samples_s=[1e-3])
        result = measurement(claim, number, case, outcome, *self.runner(registration, claim), {})
        self.write(attempts.record, claim, result, 0.001, f"case {number}", output)

    def runner(self, registration, claim):
        """The name and description that the claim's results get."""
        description = self.device(registration).description
        if claim.mesh:
            return claim.mesh.name, claim.mesh.describe(description)
        return registration.device, description

    def finish(self, registration, claim, seconds=0):
        """Record the remaining cases, as if the claim were `seconds` old."""
        claim = replace(claim, began=claim.began - seconds)
        for number in range(claim.next_case, claim.cases_total):
            self.record(registration, claim, number)

    def lend(self, registration, user, seconds, held_s):
        """Reserve the device and hand it over, as if that were `held_s` ago."""
        self.write(reservations.reserve, registration.device, user, seconds)
        self.write(reservations.hand_over, registration.device)
        self.age_device(registration, reserved_from=held_s, reserved_until=held_s - seconds)
        with self.database.write() as session:
            session.get(DeviceRow, registration.device).reserved_monotonic -= held_s

    def used_s(self, user):
        return self.read(users.get, user).used_s

    def age(self, job_id, **seconds_ago):
        self._set_back(JobRow, JobRow.id == job_id, seconds_ago)

    def age_device(self, registration, **seconds_ago):
        self._set_back(DeviceRow, DeviceRow.name == registration.device, seconds_ago)

    def _set_back(self, table, which, seconds_ago):
        with self.database.write() as session:
            times = {key: now(session) - timedelta(seconds=s) for key, s in seconds_ago.items()}
            session.execute(update(table).where(which).values(times))
