"""Commands about devices."""

from time import sleep
from typing import TYPE_CHECKING, Annotated

import typer

from ttbench.errors import Conflict, InvalidInput
from ttbench_cli.options import AsJson, parse_duration
from ttbench_cli.terminal import complain, print_json, print_table, say

if TYPE_CHECKING:
    from ttbench.client import Client
    from ttbench.models.devices import Device

app = typer.Typer()
devices = typer.Typer()
app.add_typer(devices, name="devices")

Name = Annotated[str, typer.Argument(help="A device's name, or a SPEC that only one device has.")]
NameOrHost = Annotated[str | None, typer.Argument(help="A device's name or SPEC; or give --host.")]
Host = Annotated[str | None, typer.Option("--host", metavar="HOST", help="All its devices.")]


@devices.callback(invoke_without_command=True)
def list_devices(context: typer.Context, as_json: AsJson = False) -> None:
    """List devices, or reserve, drain or remove one."""
    if context.invoked_subcommand:
        return
    from ttbench_cli.service import connect

    with connect() as client:
        found = sorted(client.devices(), key=lambda device: device.name)
    if as_json:
        print_json(found)
        return
    rows = ((d.name, d.device_class, d.fidelity, d.state, _note(d)) for d in found)
    headers = ("device", "class", "fidelity", "state", "note")
    print_table(headers, rows, "No devices. Start `ttbench up` or `ttbench worker --device SPEC`.")


@devices.command()
def show(name: Name) -> None:
    """Print all that is known of a device, as JSON."""
    from ttbench_cli.service import connect

    with connect() as client:
        print_json(client.device(name))


@devices.command()
def reserve(
    name: Name,
    duration: Annotated[
        str,
        typer.Option(
            "--for",
            metavar="TIME",
            help="Such as 30m; at most 24h.",
        ),
    ],
    as_json: AsJson = False,
) -> None:
    """Borrow a device. This returns once its worker has let go of it."""
    from ttbench import Client

    with Client() as client:
        device = client.reserve_device(name, parse_duration(duration, "--for"))
        for warning in device.warnings:
            complain(f"warning: {warning}")
        if device.job_id:
            # A mock's jobs are checks, which cannot be read.
            is_lease = device.fidelity != "mock" and client.job(device.job_id).kind == "lease"
            until = "end, as it is a lease" if is_lease else "finish its case"
            complain(f"waiting for job {device.job_id} to {until}")
        while device.reservation and not device.reservation.since:
            sleep(0.25)
            device = client.device(device.name)
    _print_state(device, as_json)
    if not device.reservation:
        raise typer.Exit(1)
    if device.spec.startswith("tt:") and not as_json:
        say(f"On {device.host}: export TT_VISIBLE_DEVICES={device.spec.removeprefix('tt:')}")


@devices.command()
def release(name: Name, as_json: AsJson = False) -> None:
    """End a reservation early."""
    from ttbench_cli.service import connect

    with connect() as client:
        _print_state(client.release_device(name), as_json)


@devices.command()
def drain(
    name: NameOrHost = None,
    host: Host = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Return once no job, worker or reservation has it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Let the running case finish, then close the device and give it no work. For admins."""
    from ttbench_cli.service import connect

    which = _one_of(name, host)
    with connect() as client:
        found = client.drain_host(which) if host else [client.drain_device(which)]
        if wait:
            found = _until_free(client, found)
    _print_states(found, as_json, of_host=bool(host))


@devices.command()
def resume(name: NameOrHost = None, host: Host = None, as_json: AsJson = False) -> None:
    """End a drain, or probe a quarantined device. For admins."""
    from ttbench_cli.service import connect

    which = _one_of(name, host)
    with connect() as client:
        found = client.resume_host(which) if host else [client.resume_device(which)]
    _print_states(found, as_json, of_host=bool(host))


@devices.command()
def remove(name: Name) -> None:
    """Forget a device whose worker has stopped. Its results stay. For admins."""
    from ttbench_cli.service import connect

    with connect() as client:
        client.remove_device(name)
    say(f"{name} is removed")


def _one_of(name: str | None, host: str | None) -> str:
    if bool(name) == bool(host):
        raise InvalidInput("give either a device's name or --host")
    return name or host or ""


def _until_free(client: "Client", drained: list["Device"]) -> list["Device"]:
    names, told = {device.name for device in drained}, set()
    while held := [d for d in drained if _is_held(d)]:
        if resumed := [device.name for device in drained if not device.drained]:
            raise Conflict(f"someone has resumed {', '.join(resumed)}")
        for device in held:
            if device.name not in told:
                complain(f"waiting for {device.name}: {_note(device) or 'it is still open'}")
            told.add(device.name)
        sleep(0.5)
        drained = [device for device in client.devices() if device.name in names]
    return drained


def _is_held(device: "Device") -> bool:
    return bool(
        device.job_id or device.reservation or (device.is_open and device.state != "offline")
    )


def _print_states(found: list["Device"], as_json: bool, *, of_host: bool) -> None:
    found = sorted(found, key=lambda device: device.name)
    if as_json and of_host:
        print_json(found)
        return
    for device in found:
        _print_state(device, as_json)


def _print_state(device: "Device", as_json: bool) -> None:
    if as_json:
        print_json(device)
    else:
        say(f"{device.name} is {device.state}" + (f": {note}" if (note := _note(device)) else ""))


def _note(device: "Device") -> str:
    lent = device.reservation
    notes = [
        device.job_id and f"job {device.job_id}",
        device.kept_for and f"kept for job {device.kept_for}",
        lent and f"for {lent.user} until {lent.until.astimezone():%Y-%m-%d %H:%M}",
        device.drained and device.state != "drained" and "drained",
        device.reason,
        device.slow,
        len(device.runtimes) > 1 and f"runtimes {', '.join(sorted(device.runtimes))}",
    ]
    return "; ".join(str(note) for note in notes if note)
