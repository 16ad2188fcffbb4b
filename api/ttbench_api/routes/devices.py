"""Devices: listing, lending, and taking them out of service."""

from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Path, Request

from ttbench.errors import Forbidden
from ttbench.models.common import Page, Text
from ttbench.models.devices import Device, ReservationRequest
from ttbench_api.auth import Admin, Caller
from ttbench_api.dependencies import Cursor, Limit, Store
from ttbench_store import results
from ttbench_store.devices import reservations
from ttbench_store.devices import service as devices
from ttbench_store.paging import slice_page

router = APIRouter(prefix="/devices", tags=["devices"])
hosts = APIRouter(prefix="/hosts", tags=["devices"])

Name = Annotated[Text, Path(description="A device's name, or a SPEC that only one device has")]


@router.get("")
def list_devices(database: Store, limit: Limit = 1000, cursor: Cursor = None) -> Page[Device]:
    """Each description leaves its cluster descriptor out."""
    with database.read() as session:
        items, following = slice_page(devices.all_devices(session), limit, cursor)
        slow = results.recent_slow_devices(session)
    for device in _without_clusters(items):
        device.slow = slow.get(device.name)
    return Page(items=items, next=following)


@router.post("/{name:path}/reserve")
def reserve_device(
    name: Name, body: ReservationRequest, request: Request, caller: Caller, database: Store
) -> Device:
    """Borrow the device. It is yours once `reservation.since` is set. A time past the service's
    limit is lowered, and `warnings` says so."""
    settings = request.app.state.settings
    if settings.require_leases and not caller.admin:
        raise Forbidden(
            "only admins may reserve a device here: wait your turn with `ttbench shell`"
        )
    with database.write() as session:
        return reservations.reserve(session, name, caller, body.seconds, settings.max_reservation_s)


@router.post("/{name:path}/release")
def release_device(name: Name, caller: Caller, database: Store) -> Device:
    """End a reservation early. For its holder or an admin."""
    with database.write() as session:
        return reservations.release(session, name, caller)


@router.post("/{name:path}/drain")
def drain_device(name: Name, admin: Admin, database: Store) -> Device:
    """Let the running case finish, then close the device and give it no work."""
    with database.write() as session:
        return devices.drain(session, name, admin.name)


@router.post("/{name:path}/resume")
def resume_device(name: Name, admin: Admin, database: Store) -> Device:
    """End a drain. A quarantined device is probed, and takes work if it passes."""
    with database.write() as session:
        return devices.resume(session, name, admin.name)


@router.get("/{name:path}")
def get_device(name: Name, database: Store) -> Device:
    with database.read() as session:
        device = devices.get(session, name)
        device.slow = results.recent_slow_devices(session).get(device.name)
    return device


@router.delete("/{name:path}", status_code=204)
def remove_device(name: Name, admin: Admin, database: Store) -> None:
    """Forget a device whose worker has stopped. Its results stay."""
    with database.write() as session:
        devices.remove(session, name, admin.name)


@hosts.post("/{host}/drain")
def drain_host(host: Text, admin: Admin, database: Store) -> Page[Device]:
    """Drain each of the host's devices, all at once."""
    with database.write() as session:
        return Page(items=_without_clusters(devices.drain_host(session, host, admin.name)))


@hosts.post("/{host}/resume")
def resume_host(host: Text, admin: Admin, database: Store) -> Page[Device]:
    """Resume each of the host's devices, however it came to be drained."""
    with database.write() as session:
        return Page(items=_without_clusters(devices.resume_host(session, host, admin.name)))


def _without_clusters(listed: list[Device]) -> list[Device]:
    for device in listed:
        device.description = replace(device.description, cluster=None)
    return listed
