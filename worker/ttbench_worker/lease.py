"""Running a lease: the devices stay closed while someone's shell uses them."""

import os
from dataclasses import dataclass

from ttbench.models.leases import Grant
from ttbench_store.jobs import leases
from ttbench_worker.attempt import Attempt
from ttbench_worker.devices import environment
from ttbench_worker.executor.supervisor import ExecutorSupervisor


@dataclass(kw_only=True)
class LeaseAttempt(Attempt):
    runner: ExecutorSupervisor

    def _run_job(self) -> None:
        self.runner.vacate(self.interrupt.is_set)
        self.runner.close()
        device = self.runner.device
        pinning = {}
        if device.kind != "cpu":
            own_graph = os.environ.get(environment.MESH_GRAPH)
            pinning = environment.pinning(device, self.runner.library(), own_graph)
        grant = Grant(environment=pinning, mesh_graph=device.mesh_graph)
        self.store.write(leases.lend, self.claim, grant)
        # A shell's end and a silent client reach this worker as the loss of its claim.
        if self.interrupt.wait(self.claim.timeout_s):
            self._hand_back("the lease was ended")
        else:
            self.store.write(leases.time_up, self.claim)
