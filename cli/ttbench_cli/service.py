"""Finding a service for a command, or standing one up for it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from threading import Thread

from ttbench.client import Client, saved
from ttbench.client.http import running_url
from ttbench.errors import Unavailable
from ttbench.models.jobs import Target
from ttbench.settings import Settings

_SPEC = re.compile(r"cpu($|:)|(tt|sim|mock):", re.IGNORECASE)


def is_running() -> bool:
    """Whether there is a service that outlives this command."""
    settings = Settings()
    return bool(settings.url or running_url(settings) or saved.default_url(settings))


@contextmanager
def connect(start_devices: Sequence[str] | None = None) -> Iterator[Client]:
    """A client of the configured or running service. With neither, the data folder is served
    for the moment: by an API alone, or with workers if `start_devices` is given."""
    settings = Settings()
    if is_running():
        with Client() as client:
            yield client
        return
    if settings.database_url:
        raise Unavailable("TTBENCH_DATABASE_URL names a cluster: set TTBENCH_URL to its API")
    if settings.token and settings.token.strip() != settings.read_token():
        raise Unavailable("TTBENCH_TOKEN is set, but not TTBENCH_URL: set that to the service's")
    serving = _api_alone() if start_devices is None else _with_workers(settings, start_devices)
    with serving as (url, token), Client(url, token) as client:
        yield client


def devices_to_start(target: Target) -> list[str]:
    """The SPECs for an embedded stack, should no service be there. With none, it has its own."""
    if target.device is None:
        return {"cpu": ["cpu"], "tenstorrent": ["tt:all"], None: []}[target.backend]
    if _SPEC.match(target.device):
        return [target.device]
    name = target.device.split("/", 1)[-1]
    return [f"tt:{name}" if re.match("[0-9a-fA-F]{4}:", name) else name]


@contextmanager
def _with_workers(settings: Settings, devices: Sequence[str]) -> Iterator[tuple[str, str]]:
    from ttbench_cli import embedded, supervisor

    supervisor.interrupt_on_sigterm()
    with embedded.running(settings, devices, transient=True) as stack:
        yield stack.url, stack.token


@contextmanager
def _api_alone() -> Iterator[tuple[str, str]]:
    try:
        from ttbench_api.serve import make_server
        from ttbench_api.settings import ApiSettings
        from ttbench_cli import embedded
        from ttbench_cli.supervisor import listen
    except ModuleNotFoundError:
        raise Unavailable(
            "no service found: run `ttbench login URL`, set TTBENCH_URL, "
            "or install ttbench[server] to run one here"
        ) from None

    settings = ApiSettings()
    token = embedded.prepare(settings)
    server = make_server(settings)
    with listen(embedded.LOOPBACK, 0) as listener:
        url = f"http://{embedded.LOOPBACK}:{listener.getsockname()[1]}"
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url, token
        finally:
            server.should_exit = True
            thread.join()
