"""The entry point. Command modules import anything slow inside the commands that need it."""

import atexit
import gc
import io
import sys

import typer

from ttbench.errors import InvalidInput, TTBenchError
from ttbench.text import storable
from ttbench_cli.commands import (
    dashboard,
    demo,
    devices,
    doctor,
    experiments,
    history,
    jobs,
    login,
    ops,
    profiles,
    results,
    run,
    schedules,
    server,
    shell,
    spatter,
    topology,
    tune,
    usage,
    users,
    webhooks,
)
from ttbench_cli.terminal import complain

# More than most requests have alive at once. Python's 700 would spend a tenth of a start on GC.
_YOUNG_OBJECTS = 20_000
_SERVER_PACKAGES = {
    "alembic", "authlib", "celery", "fastapi", "httpx2", "jinja2", "kombu", "prometheus_client",
    "psutil", "psycopg", "ruptures", "scipy", "sqlalchemy", "starlette", "uvicorn",
}  # fmt: skip

app = typer.Typer(
    help="Run verified benchmarks on shared Tenstorrent machines.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _module in (
    run,
    experiments,
    jobs,
    spatter,
    results,
    profiles,
    history,
    schedules,
    shell,
    devices,
    usage,
    ops,
    tune,
    topology,
    login,
    dashboard,
    doctor,
    demo,
    server,
    users,
    webhooks,
):
    app.add_typer(_module.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from ttbench import __version__

        print(f"ttbench {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version."
    ),
) -> None:
    pass


def _require_text(words: list[str]) -> None:
    for word in words:
        try:
            storable(word)
        except ValueError:
            raise InvalidInput(f"the argument {word!r} is not UTF-8") from None


def main() -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    atexit.register(gc.freeze)  # else Python ends with a slow pass over every library's objects
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name with accents, an ASCII locale
    try:
        _require_text(sys.argv[1:])
        app(prog_name="ttbench")
    except (TTBenchError, OSError) as error:
        complain(f"error: {error}")
        sys.exit(1)
    except ModuleNotFoundError as error:
        if error.name == "fcntl":
            complain("error: this command does not run on Windows: `ttbench doctor` says more")
            sys.exit(1)
        if error.name not in _SERVER_PACKAGES:
            raise
        complain(f"error: this command needs {error.name}: install the extra, ttbench[server]")
        sys.exit(1)
