"""Prometheus metrics. They come from SQL, so that every API process gives the same.

By default the route needs no token, so no label may hold text that a user chose.
"""

import asyncio
import secrets
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import get_args

from fastapi import FastAPI, Request, Response
from prometheus_client import CollectorRegistry, Gauge, generate_latest

from ttbench.errors import Unauthorized, Unavailable
from ttbench.models.devices import DeviceState
from ttbench.models.jobs import FINAL_STATES
from ttbench.topology.meshes import mesh_name
from ttbench_store import activity
from ttbench_store.activity import Activity, Backlog
from ttbench_store.database import Database

RECENT = timedelta(minutes=15)
_PATIENCE_S = 5  # Prometheus gives a scrape 10 s
_REUSE_S = 1
_IN_SERVICE = "idle", "running", "reserved"


class _Exposition(Response):
    media_type = "text/plain; version=0.0.4"


def install(app: FastAPI) -> None:
    reader = _Reader(app.state.database)

    @app.get("/metrics", tags=["health"], response_class=_Exposition)
    async def metrics(request: Request) -> _Exposition:
        """For Prometheus. With the database down, only `ttbench_database_up 0`."""
        if token := app.state.settings.metrics_token:
            _require(token, request.headers.get("authorization", ""))
        return _Exposition(await reader.latest())


def _require(token: str, authorization: str) -> None:
    """It is no user's token, since those cannot be checked while the database is down."""
    scheme, _, given = authorization.partition(" ")
    if not (scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), token.encode())):
        raise Unauthorized("send `Authorization: Bearer TOKEN`, with TTBENCH_METRICS_TOKEN")


class _Reader:
    """Scrapes share one reading, so that however many come they hold one connection."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._reading: asyncio.Task[bytes] | None = None

    async def latest(self) -> bytes:
        if self._reading is None:
            self._reading = asyncio.create_task(asyncio.to_thread(self._read))
            self._reading.add_done_callback(
                lambda done: done.get_loop().call_later(_REUSE_S, self._forget)
            )
        done, _ = await asyncio.wait([self._reading], timeout=_PATIENCE_S)
        return done.pop().result() if done else _render(None)

    def _forget(self) -> None:
        self._reading = None

    def _read(self) -> bytes:
        try:
            with self._database.read() as session:
                found = activity.read(session, RECENT)
        except Unavailable:
            return _render(None)
        return _render(found)


def _render(found: Activity | None) -> bytes:
    registry = CollectorRegistry()
    up = Gauge("ttbench_database_up", "Whether the database answered.", registry=registry)
    up.set(found is not None)
    for name, meaning, labels, values in _gauges(found) if found else []:
        gauge = Gauge(f"ttbench_{name}", meaning, labels, registry=registry)
        for key, value in values.items():
            gauge.labels(*key).set(value)
    return generate_latest(registry)


_Gauge = tuple[str, str, list[str], dict[tuple[str, ...], float]]


def _gauges(found: Activity) -> Iterator[_Gauge]:
    yield from _of_classes(found)
    yield from _of_devices(found)


def _of_classes(found: Activity) -> Iterator[_Gauge]:
    classes = sorted(
        {*found.backlogs, *(each.device_class for each in found.devices)}
        | {each.device_class for each in found.meshes}
    )
    backlogs = {name: found.backlogs.get(name, Backlog()) for name in classes}
    yield (
        "queued_jobs",
        "Jobs that wait for a device.",
        ["device_class"],
        {(name,): backlog.jobs for name, backlog in backlogs.items()},
    )
    yield (
        "queued_mesh_jobs",
        "The queued jobs that need several devices.",
        ["device_class"],
        {(name,): backlog.mesh_jobs for name, backlog in backlogs.items()},
    )
    yield (
        "queue_oldest_wait_seconds",
        "How long the longest-waiting job has been in the queue.",
        ["device_class"],
        {(name,): backlog.oldest_wait_s for name, backlog in backlogs.items()},
    )
    yield (
        "recent_mean_wait_seconds",
        "From submission to start, of the jobs that started in the last 15 minutes.",
        ["device_class"],
        {(name,): seconds for name, seconds in found.mean_waits_s.items()},
    )
    yield (
        "recent_jobs",
        "Jobs that ran and ended in the last 15 minutes.",
        ["device_class", "state"],
        {(name, state): found.jobs[name, state] for name in classes for state in FINAL_STATES},
    )
    yield (
        "recent_retried_jobs",
        "Jobs that ran in the last 15 minutes, and needed more than one attempt.",
        ["device_class"],
        {(name,): found.retried_jobs[name] for name in classes},
    )
    serving = {device.name for device in found.devices if device.state in _IN_SERVICE}
    whole = Counter(each.device_class for each in found.meshes if serving.issuperset(each.devices))
    yield (
        "meshes_in_service",
        "Sets of linked devices that a job of several chips could take.",
        ["device_class"],
        {(each.device_class,): whole[each.device_class] for each in found.meshes},
    )


def _of_devices(found: Activity) -> Iterator[_Gauge]:
    devices = {(device.name, device.device_class): device for device in found.devices}
    labels = ["device", "device_class"]
    yield (
        "device_state",
        "1 for the state that the device is in, and 0 for the others.",
        [*labels, "state"],
        {
            (*key, state): device.state == state
            for key, device in devices.items()
            for state in get_args(DeviceState)
        },
    )
    yield (
        "device_in_use",
        "Whether a job holds the device. Its average over time is the device's use.",
        labels,
        {key: device.job_id is not None for key, device in devices.items()},
    )
    yield (
        "device_slow",
        "Whether the device is steadily slower than others of its class.",
        labels,
        {key: device.name in found.slow_devices for key, device in devices.items()},
    )
    # A host has hundreds of possible meshes, so only those that have run a case are listed.
    active = {name for name, _ in found.cache_uses}
    meshes = ((mesh_name(each.devices), each.device_class) for each in found.meshes)
    runners = [*devices, *(key for key in meshes if key[0] in active)]
    yield (
        "recent_cases",
        "Cases that ended in the last 15 minutes, and ran no code of a user's.",
        [*labels, "outcome"],
        {
            (name, device_class, outcome): found.cases[name, verified]
            for name, device_class in runners
            for outcome, verified in [("verified", True), ("failed", False)]
        },
    )
    yield (
        "recent_user_cases",
        "Cases that ran a user's own code, and ended in the last 15 minutes.",
        [*labels, "outcome"],
        {
            (name, device_class, outcome): found.user_cases[name, verified]
            for name, device_class in runners
            for outcome, verified in [("succeeded", True), ("failed", False)]
        },
    )
    yield (
        "recent_cache_uses",
        "Cases of the last 15 minutes, by whether their program was warm, on disk or compiled.",
        [*labels, "cache"],
        {
            (name, device_class, cache): found.cache_uses[name, cache]
            for name, device_class in runners
            for cache in ("warm", "disk", "cold")
        },
    )
