"""Commands that run the service."""

import json
import logging
import os
import shlex
import time
from pathlib import Path
from typing import Annotated

import typer

from ttbench_cli.options import parse_duration, parse_pairs
from ttbench_cli.terminal import say

app = typer.Typer()
db = typer.Typer(help="Look after the database.", no_args_is_help=True)
app.add_typer(db, name="db")

DEFAULT_PORT = 8000
_SPECS = "cpu, cpu:2-3, tt:0, tt:all, tt:A,B, sim:blackhole, sim:wormhole or mock:FILE.yaml"

Port = Annotated[int, typer.Option(min=0, max=65_535, help="0 takes any free port.")]
Data = Annotated[Path | None, typer.Option(metavar="DIR", help="In place of TTBENCH_DATA.")]
Runtimes = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=PYTHON", help="Offer another ttnn build. May be repeated."),
]
Commands = Annotated[
    bool | None,
    typer.Option(
        "--commands/--no-commands",
        help="Run the code of users who have the right. `up` does by default, and `worker` not.",
    ),
]
NoSandbox = Annotated[
    bool,
    typer.Option("--no-sandbox", help="Run commands with all the rights of this account."),
]
Mounts = Annotated[
    list[Path] | None,
    typer.Option(
        metavar="PATH",
        exists=True,
        help="Let commands read this, such as weights. May be repeated.",
    ),
]
Supervised = Annotated[bool, typer.Option("--supervised", hidden=True)]


@app.command()
def up(
    port: Port = DEFAULT_PORT,
    data: Data = None,
    device: Annotated[
        list[str] | None, typer.Option(metavar="SPEC", help=f"{_SPECS}. May be repeated.")
    ] = None,
    runtime: Runtimes = None,
    commands: Commands = None,
    no_sandbox: NoSandbox = False,
    mount: Mounts = None,
) -> None:
    """Run the whole service on this host, with no servers to set up."""
    from ttbench import Client
    from ttbench.logs import start_logging
    from ttbench.settings import Settings
    from ttbench_cli import embedded, supervisor

    _override(data=data, **_offered(runtime, commands, mount, no_sandbox=no_sandbox))
    settings = Settings()
    start_logging("up", settings.model_copy(update={"log_format": settings.log_format or "text"}))
    _warn_of_network_folder(settings.data)
    supervisor.interrupt_on_sigterm()
    with embedded.running(settings, device or [], port) as stack:
        try:
            with Client(stack.url, stack.token) as client:
                for each in client.devices():
                    say(f"{each.name}: {each.state}, {each.device_class}, {each.fidelity}")
                    if each.no_commands:
                        say(f"  It refuses commands, as {each.no_commands}")
                say(f"Dashboard (this link logs in, once): {client.login_link()}")
            say(f"Serving {stack.url}; the admin's token is in {settings.token_file}")
            if data:
                say(f"For other commands: export TTBENCH_DATA={shlex.quote(str(settings.data))}")
            while True:
                time.sleep(0.2)
                for child in stack.children:
                    child.revive()
        except KeyboardInterrupt:
            return


@app.command()
def api(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Port = DEFAULT_PORT,
    fd: Annotated[int | None, typer.Option(hidden=True)] = None,
    supervised: Supervised = False,
) -> None:
    """Serve the HTTP API and the dashboard."""
    import socket

    from ttbench.logs import start_logging
    from ttbench_api.serve import make_server, tune_garbage_collector
    from ttbench_api.settings import ApiSettings
    from ttbench_cli.supervisor import listen, tether

    settings = ApiSettings()
    start_logging("api", settings)
    if not (supervised or settings.database_url):
        _warn_of_network_folder(settings.data)
    server = make_server(settings)
    listener = listen(host, port) if fd is None else socket.socket(fileno=fd)
    if supervised:
        tether()()
    else:
        logging.getLogger(__name__).info("listening on %s:%d", *listener.getsockname()[:2])
    tune_garbage_collector()
    server.run([listener])


@app.command()
def worker(
    device: Annotated[str, typer.Option(metavar="SPEC", help=f"{_SPECS}.")],
    runtime: Runtimes = None,
    commands: Commands = None,
    no_sandbox: NoSandbox = False,
    mount: Mounts = None,
    idle_close: Annotated[
        str | None, typer.Option(metavar="TIME", help="Let go of a chip that has idled this long.")
    ] = None,
    idle_exit: Annotated[
        str | None, typer.Option(metavar="TIME", help="End after idling this long.")
    ] = None,
    max_memory: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="Fail a case that takes more memory, such as 8GiB. The default is 80% of it all.",
        ),
    ] = None,
    reset_command: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Try this, such as `tt-smi -r`, on a failed chip."),
    ] = None,
    data: Data = None,
    supervised: Supervised = False,
) -> None:
    """Serve a device: claim its jobs and run them."""
    from ttbench.logs import start_logging
    from ttbench_cli import supervisor
    from ttbench_worker.devices.specs import resolve
    from ttbench_worker.serve import serve
    from ttbench_worker.settings import WorkerSettings

    _override(
        data=data,
        **_offered(runtime, commands, mount, no_sandbox=no_sandbox),
        idle_close_s=idle_close and parse_duration(idle_close, "--idle-close"),
        idle_exit_s=idle_exit and parse_duration(idle_exit, "--idle-exit"),
        max_memory=max_memory,
        reset_command=reset_command,
    )
    settings = WorkerSettings()
    devices = resolve(device, settings)
    start_logging(devices[0].name if len(devices) == 1 else device, settings)
    if not supervised:
        _warn_of_network_folder(settings.data)
    if len(devices) == 1:
        serve(devices[0], settings, supervisor.tether() if supervised else None)
    else:
        supervisor.supervise({each.name: ["worker", "--device", each.spec] for each in devices})


@db.command()
def upgrade(data: Data = None) -> None:
    """Create the schema, or bring it up to date."""
    from ttbench.settings import Settings
    from ttbench_cli import upgrading
    from ttbench_store.database import Database

    _override(data=data)
    upgrading.upgrade(Database(Settings().database))
    say("The schema is current.")


def _warn_of_network_folder(data: Path) -> None:
    from ttbench_worker.doctor.folders import network_hazard

    if hazard := network_hazard(data):
        logging.getLogger(__name__).warning("%s: set TTBENCH_DATA to a local folder", hazard)


def _offered(
    runtimes: list[str] | None,
    commands: bool | None,
    mounts: list[Path] | None,
    *,
    no_sandbox: bool,
) -> dict[str, object]:
    return {
        "runtimes": json.dumps(parse_pairs(runtimes, "--runtime")) if runtimes else None,
        "commands": True if no_sandbox and commands is None else commands,
        "sandbox": False if no_sandbox else None,
        "mounts": json.dumps([str(path.absolute()) for path in mounts]) if mounts else None,
    }


def _override(**settings: object) -> None:
    """Flags become variables, so that child processes get them too."""
    given = {name: value for name, value in settings.items() if value is not None}
    os.environ.update({f"TTBENCH_{name.upper()}": str(value) for name, value in given.items()})
