"""The application: its routes, and what runs beside them."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from fastapi import APIRouter, Depends, FastAPI

from ttbench import __version__
from ttbench.errors import Unavailable
from ttbench_api import automation, dashboard, problems
from ttbench_api.auth import STRANGER_BURST, STRANGER_RATE, RateLimit, authenticate
from ttbench_api.child import Child
from ttbench_api.intake import BodyLimit, Intake
from ttbench_api.notifications.sender import Sender
from ttbench_api.routes import (
    bisections,
    devices,
    experiments,
    files,
    health,
    history,
    jobs,
    leases,
    metrics,
    ops,
    profiles,
    results,
    schedules,
    topology,
    usage,
    users,
    webhooks,
)
from ttbench_api.settings import ApiSettings
from ttbench_api.waker import Waker
from ttbench_api.watcher import Watcher
from ttbench_store.database import Database
from ttbench_store.results import detection
from ttbench_store.upkeep import Janitor

log = logging.getLogger(__name__)

_SWEEP_S = 2

_POLL_S = 2


def create_app(settings: ApiSettings) -> FastAPI:
    database = Database(settings.database)
    waker, watcher = Waker(database, settings.broker), Watcher(database)
    sender = Sender(database, settings)
    janitor = Janitor(
        database,
        keep_logs=timedelta(days=settings.log_retention_days),
        keep_files=timedelta(days=settings.file_retention_days),
    )

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        child = Child(database, settings.database, settings.reader_memory_bytes)
        app.state.intake = Intake(database, child, settings)
        waker.start()
        detecting = _keep_detecting(database, child, app.state.intake)
        work = watcher.run(), sender.run(), _keep_sweeping(janitor), detecting
        tasks = [asyncio.create_task(each) for each in work]
        tasks.append(asyncio.create_task(automation.run(database, child, waker, settings)))
        yield
        for task in tasks:
            task.cancel()
        child.stop()
        waker.stop()
        database.close()

    app = FastAPI(
        title="ttbench",
        summary="Verified benchmarks on shared Tenstorrent machines",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,  # the dashboard serves it, with no CDN
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.database, app.state.waker, app.state.watcher = database, waker, watcher
    app.state.settings, app.state.sender = settings, sender
    app.state.rate_limit = RateLimit(settings.request_rate, settings.request_burst)
    app.state.stranger_limit = RateLimit(STRANGER_RATE, STRANGER_BURST)
    app.state.provider = None
    if settings.oidc_issuer:
        from ttbench_api.oidc import Provider  # Authlib would slow every other start

        app.state.provider = Provider(settings)
    app.add_middleware(BodyLimit)
    problems.install(app)

    v1 = APIRouter(prefix="/v1", dependencies=[Depends(authenticate)], responses=problems.RESPONSES)
    for module in (
        jobs,
        experiments,
        bisections,
        schedules,
        files,
        results,
        profiles,
        history,
        devices,
        leases,
        ops,
        topology,
        usage,
        users,
    ):
        v1.include_router(module.router)
    v1.include_router(devices.hosts)
    v1.include_router(webhooks.router)
    app.include_router(v1)
    app.include_router(health.router)
    metrics.install(app)
    dashboard.install(app)
    return app


async def _keep_sweeping(janitor: Janitor) -> None:
    while True:
        await asyncio.sleep(_SWEEP_S)
        try:
            await asyncio.to_thread(janitor.sweep)
        except Unavailable as error:
            log.warning("%s", error)
        except Exception:
            log.exception("could not requeue expired jobs")


# Looking for changes in the background, as results arrive.
#
# The API's child does the work, as a large job leaves thousands of lines to analyse. It waits while
# this API imports a large file, whose every batch would have the same lines analysed again.


async def _keep_detecting(database: Database, child: Child, intake: Intake) -> None:
    while True:
        await asyncio.sleep(_POLL_S)
        try:
            left = await database.read_async(detection.pending)
            while left and not intake.importing:
                left = await child.run(detection.catch_up)
        except Unavailable as error:
            log.debug("%s", error)  # upkeep reports an outage
        except Exception:
            log.exception("could not look for changes")
