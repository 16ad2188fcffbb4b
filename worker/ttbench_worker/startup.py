"""Taking a device into service."""

import logging
import time

from ttbench.hardware import Description
from ttbench_store import workers
from ttbench_worker.errors import DeviceBusy, DiskFull, ExecutorFailed
from ttbench_worker.executor.supervisor import Station
from ttbench_worker.link import Link
from ttbench_worker.settings import WorkerSettings
from ttbench_worker.worker import Worker

log = logging.getLogger(__name__)

_BUSY_RETRY_S = 5


def take_post(
    link: Link, station: Station, settings: WorkerSettings
) -> tuple[Worker, workers.Post]:
    """Describe the device and register it. The caller holds its locks."""
    device = station.device
    runtimes, doubt = _describe(link, station, settings.require_open)
    post = link.write(
        workers.register,
        name=device.name,
        identity=device.identity,
        spec=device.spec,
        aliases=device.aliases,
        runtimes=runtimes,
        lease_s=settings.lease_s,
        doubt=doubt,
    )
    return Worker(link, post, station, runtimes, settings), post


def _describe(
    link: Link, station: Station, require_open: bool
) -> tuple[dict[str, Description], str | None]:
    """The device under each runtime. A known card that is lent out, quarantined, busy or broken
    keeps its stored description, so that it is listed with its state; the text then says why
    it needs a probe."""
    stored, orders = link.read(workers.known, station.device.identity) or ({}, None)
    stored = {name: stored[name] for name in station.runtimes if name in stored}
    if orders and (orders.reserved or orders.condition == "quarantined"):
        return stored, None
    while True:
        try:
            # The default runtime is opened last, and stays open.
            return {name: station.open(name) for name in reversed(station.runtimes)}, None
        except (DeviceBusy, ExecutorFailed) as failure:
            if require_open:
                raise
            if stored and (station.device.kind == "card" or isinstance(failure, DiskFull)):
                return stored, str(failure)
            if not isinstance(failure, DeviceBusy):
                raise
            log.warning("%s; waiting for it", failure)
            time.sleep(_BUSY_RETRY_S)
