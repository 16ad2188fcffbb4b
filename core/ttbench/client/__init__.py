"""The Python client."""

from ttbench.client.admin import AdminCalls
from ttbench.client.hardware import HardwareCalls
from ttbench.client.history import HistoryCalls
from ttbench.client.jobs import JobCalls
from ttbench.client.logins import LoginCalls

__all__ = ["Client"]


class Client(JobCalls, HistoryCalls, HardwareCalls, AdminCalls, LoginCalls):
    """A connection to a ttbench service. Calls raise the errors of `ttbench.errors`.

    with Client() as client:
        job = client.wait(client.submit([{"pattern": "UNIFORM:8:1"}]).id)
        for result in client.results(job_id=job.id):
            print(result.verified, result.bandwidth_mb_s)
    """
