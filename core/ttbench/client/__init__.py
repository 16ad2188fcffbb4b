"""The Python client. Each feature's methods are in the file of that name."""

from ttbench.client import saved
from ttbench.client.devices import DeviceCalls
from ttbench.client.experiments import ExperimentCalls
from ttbench.client.files import FileCalls, Progress
from ttbench.client.history import HistoryCalls
from ttbench.client.jobs import JobCalls
from ttbench.client.leases import LeaseCalls
from ttbench.client.profiles import ProfileCalls
from ttbench.client.schedules import ScheduleCalls
from ttbench.client.users import UserCalls
from ttbench.client.webhooks import WebhookCalls
from ttbench.settings import Settings

__all__ = ["Client", "Progress"]


class Client(
    JobCalls,
    ExperimentCalls,
    ScheduleCalls,
    FileCalls,
    HistoryCalls,
    ProfileCalls,
    DeviceCalls,
    LeaseCalls,
    UserCalls,
    WebhookCalls,
):
    """A connection to a ttbench service. Calls raise the errors of `ttbench.errors`.

    with Client() as client:
        job = client.wait(client.submit([{"pattern": "UNIFORM:8:1"}]).id)
        for result in client.results(job_id=job.id):
            print(result.verified, result.bandwidth_mb_s)

    `filters` are those of `GET /results`, with `labels` and `options` as dictionaries. With
    `include_all`, a list also has the kinds, units and backends that older programs lack.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float = 120
    ) -> None:
        """Defaults come from `TTBENCH_URL` and `TTBENCH_TOKEN`, else from a running `ttbench up`,
        else from what `ttbench login` saved."""
        settings = Settings()
        if not (token or settings.token):
            url = url or settings.url or saved.default_url(settings)
            token = url and saved.token_for(settings, url)
        super().__init__(url, token, timeout=timeout)
