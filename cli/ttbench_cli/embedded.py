"""The embedded stack: a database, an API and workers, all out of one data folder."""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ttbench.errors import Conflict
from ttbench.models.users import NewUser
from ttbench.settings import Settings
from ttbench_cli import supervisor
from ttbench_cli.supervisor import Child, listen
from ttbench_cli.terminal import complain
from ttbench_cli.upgrading import upgrade
from ttbench_store.database import Database
from ttbench_store.users import disabling
from ttbench_store.users import service as users
from ttbench_worker.devices import specs

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Stack:
    url: str
    token: str
    children: list[Child]


def prepare(settings: Settings) -> str:
    """Make the data folder and its database ready, and return the admin's token."""
    settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locked(settings.data / "prepare.lock"), closing(Database(settings.database)) as database:
        upgrade(database)
        token = settings.read_token()
        with database.write() as session:
            if users.authenticate(session, token):
                return token
            name = users.EMBEDDED_ADMIN
            if users.exists(session, name):
                if users.get(session, name).disabled:  # the folder's owner must get in
                    disabling.enable(session, name, actor="ttbench up")
                token = users.issue_token(session, name, actor="ttbench up").token
            else:
                token = users.add(session, NewUser(name=name, admin=True), "ttbench up").token
        settings.write_token(token)
    return token


def worker_specs(wanted: Sequence[str], settings: Settings) -> list[str]:
    """One SPEC for each worker to start. With none wanted: the CPU, and every card."""
    wanted = wanted or ["cpu", *(["tt:all"] if specs.has_cards() else [])]
    by_identity: dict[str, str] = {}
    for spec in wanted:
        devices = specs.resolve(spec, settings)
        by_identity |= {d.identity: d.spec if len(devices) > 1 else spec for d in devices}
    return list(by_identity.values())


@contextmanager
def running(
    settings: Settings, devices: Sequence[str], port: int = 0, *, transient: bool = False
) -> Iterator[Stack]:
    """Start the stack, and stop it on leaving. A transient one serves only its starter: it is
    quiet, and waits its turn if the folder is in use."""
    token = prepare(settings)
    each_spec = worker_specs(devices, settings)
    env = {
        "TTBENCH_DATA": str(settings.data),
        "TTBENCH_DATABASE_URL": settings.database,
        "TTBENCH_BROKER_URL": settings.broker,
        "TTBENCH_LOG_FORMAT": settings.log_format or "text",
        "TTBENCH_LOG_LEVEL": "warning" if transient else settings.log_level,
        "TTBENCH_REQUIRE_OPEN": "1",
        "TTBENCH_COMMANDS": os.environ.get("TTBENCH_COMMANDS") or "1",
    }
    with ExitStack() as cleanup:
        cleanup.enter_context(_own_folder(settings, wait=transient))
        # The children inherit this lock, so a new stack waits for a killed one's to be gone.
        lineage = cleanup.enter_context(locked(settings.data / "children.lock")).fileno()
        listener = cleanup.enter_context(listen(LOOPBACK, port))
        children: list[Child] = []
        cleanup.callback(supervisor.stop, children, now=True)
        api = ["api", "--fd", str(listener.fileno())]
        children.append(Child("the API", api, env, [lineage, listener.fileno()]))
        for spec in each_spec:
            args = ["worker", "--device", spec]
            children.append(Child(f"the worker for {spec}", args, env, [lineage]))
        supervisor.await_ready(children)
        url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        if not transient:
            cleanup.callback(settings.url_file.unlink, missing_ok=True)
            settings.url_file.write_text(url + "\n")
            cleanup.enter_context(locked(settings.url_file))
        yield Stack(url, token, children)


@contextmanager
def locked(path: Path) -> Iterator[IO[str]]:
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


@contextmanager
def _own_folder(settings: Settings, *, wait: bool) -> Iterator[None]:
    with (settings.data / "up.lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if not wait:
                raise Conflict(f"ttbench is already running in {settings.data}") from None
            complain(f"waiting for another ttbench to finish in {settings.data}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
