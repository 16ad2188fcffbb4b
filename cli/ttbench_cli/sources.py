"""What a command line sends with a job: `[tool.ttbench]`, the current folder, and `--with`."""

import glob
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from packaging.utils import canonicalize_name
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, DownloadColumn, TextColumn
from rich.progress import Progress as Bar

from ttbench.client import Client, Progress
from ttbench.command.checkout import Checkout, read_checkout
from ttbench.command.kind import default_name
from ttbench.errors import InvalidInput
from ttbench.models.files import check_requirement
from ttbench.models.jobs import JobRequest, Target
from ttbench.validation import refuse_unknown, validate
from ttbench_cli.options import parse_pairs
from ttbench_cli.terminal import complain

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_SHOWN_NAMES = 10


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _paired(value: object) -> object:
    pairs = _listed(value)
    return parse_pairs(list(map(str, pairs)), "") if isinstance(pairs, list) else value


def _spelled(value: object) -> object:
    """TOML would read 1.10 as 1.1, so only a whole number may go without quotes."""
    if isinstance(value, bool | float):
        raise ValueError("put the value in quotes")
    return str(value) if isinstance(value, int) else value


_Text = Annotated[str, BeforeValidator(_spelled)]
_Many = Annotated[list[_Text], BeforeValidator(_listed)]
_Pairs = Annotated[dict[str, _Text], BeforeValidator(_paired)]


class RunFlags(BaseModel):
    """The flags of `run` that can be kept in pyproject.toml, under their own names."""

    model_config = ConfigDict(extra="forbid", strict=True)

    device: _Text | None = None
    chips: int | None = None
    runtime: _Text | None = None
    name: _Text | None = None
    timeout: float | None = None
    priority: int | None = None
    label: _Pairs = {}
    env: _Pairs = {}
    setup: _Many = []
    with_: _Many = Field(default=[], alias="with")
    lower: _Many = []
    higher: _Many = []

    @property
    def target(self) -> dict[str, Any]:
        return {"device": self.device, "chips": self.chips, "runtime": self.runtime}


def given_flags(params: Mapping[str, Any]) -> dict[str, Any]:
    """Of a command's parameters (`context.params`), the flags of `run` that were typed."""
    given = {
        field.alias or name: list(value) if isinstance(value, tuple) else value
        for name, field in RunFlags.model_fields.items()
        if (value := params.get(name)) not in (None, (), [])
    }
    return given | {key: parse_pairs(given.get(key), f"--{key}") for key in ("label", "env")}


def read_flags(folder: Path, given: Mapping[str, Any]) -> RunFlags:
    """The file's flags, under those given. `label`, `env` and `with` add to the file's."""
    kept, flags = _kept_flags(folder / "pyproject.toml"), validate(RunFlags, dict(given))
    merged = {
        "label": kept.label | flags.label,
        "env": kept.env | flags.env,
        "with_": overlay(kept.with_, flags.with_),
    }
    return kept.model_copy(update=flags.model_dump(exclude_defaults=True) | merged)


def _kept_flags(file: Path) -> RunFlags:
    try:
        tools = tomllib.loads(file.read_text("utf-8-sig")).get("tool") if file.exists() else None
        table = tools.get("ttbench", {}) if isinstance(tools, dict) else {}
        if not isinstance(table, dict):
            raise InvalidInput("must be a table")
        refuse_unknown(table, [each.alias or key for key, each in RunFlags.model_fields.items()])
        return validate(RunFlags, table)
    except InvalidInput as error:
        raise InvalidInput(f"[tool.ttbench] {error}", field=file.name) from None
    except UnicodeDecodeError:
        raise InvalidInput("save the file as UTF-8", field=file.name) from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"not valid TOML: {error}", field=file.name) from None


def _package(given: str) -> str:
    name = Path(given).name.partition("-")[0] if given.endswith(".whl") else given.strip()
    return canonicalize_name(re.split(r"[^\w.-]", name)[0])


@dataclass(frozen=True)
class Command:
    """A command's job, checked but not yet sent."""

    job: dict[str, Any]  # without its `source`
    target: Target
    checkout: Checkout
    setup: list[str]
    requirements: list[str | Path]

    def send(self, client: Client) -> dict[str, Any]:
        """Upload the folder and any wheels, and return the job as `Client.submit` takes it."""
        with upload_bar() as progress:
            files = client.upload(self.checkout.files, progress)
        sent = send_requirements(client, self.requirements)
        return self.job | {"source": {"files": files, "setup": self.setup, "requirements": sent}}


def read_command(argv: Sequence[str], flags: RunFlags, *, each: bool = False) -> Command:
    """The job that runs `argv` in the current folder."""
    if argv[0].endswith(".whl"):
        raise InvalidInput(f"its pattern matches several wheels, such as {argv[0]}", field="--with")
    requirements, checkout = read_requirements(flags.with_), read_checkout(Path())
    name = flags.name or default_name(argv, flags.env, checkout.project)
    case = {"name": name, "argv": list(argv)} | flags.model_dump(include={"env", "lower", "higher"})
    target = flags.target | {"each": each}
    limits = {"priority": flags.priority, "timeout_s": flags.timeout}
    job = {
        "kind": "command",
        "cases": [{key: value for key, value in case.items() if value}],
        "target": {key: value for key, value in target.items() if value},
        "labels": checkout.labels | flags.label,
        **{key: value for key, value in limits.items() if value is not None},
    }
    return Command(job, validate(JobRequest, job).target, checkout, flags.setup, requirements)


def describe(checkout: Checkout) -> None:
    if checkout.untracked:
        complain(f"git does not track these, and they are sent too: {some(checkout.untracked)}")


def some(names: Sequence[str]) -> str:
    more = len(names) - _SHOWN_NAMES
    return ", ".join(names[:_SHOWN_NAMES]) + f" and {more:,} more" * (more > 0)


def overlay(kept: Sequence[str], given: Sequence[str]) -> list[str]:
    """Both lists, with each that is given in place of a kept one of the same package."""
    named = set(map(_package, given))
    return [*(each for each in kept if _package(each) not in named), *given]


def read_requirements(given: Sequence[str]) -> list[str | Path]:
    """Each as a requirement's text or a wheel's path, checked before anything is sent."""
    return [_wheel(each) if each.endswith(".whl") else _requirement(each) for each in given]


def _requirement(text: str) -> str:
    try:
        return check_requirement(text)
    except ValueError as fault:
        raise InvalidInput(str(fault), field="--with") from None


def _wheel(pattern: str) -> Path:
    path = Path(pattern).expanduser()
    found = [path] if path.is_file() else list(map(Path, glob.glob(str(path))))  # noqa: PTH207
    if len(found) != 1:
        raise InvalidInput(f"{pattern} matches {len(found)} wheels, not one", field="--with")
    return found[0]


def send_requirements(client: Client, requirements: Sequence[str | Path]) -> list[str]:
    """With each wheel uploaded, as `source.requirements` takes them."""
    sent = []
    for each in requirements:
        with upload_bar() as progress:
            sent.append(each if isinstance(each, str) else client.upload_wheel(each, progress))
    return sent


@contextmanager
def upload_bar() -> Iterator[Progress]:
    """Shows an upload on standard error, and says afterwards how much was sent, if any was."""
    console, news = Console(stderr=True), ""
    columns = TextColumn("sending"), BarColumn(20), DownloadColumn()
    bar = Bar(*columns, console=console, transient=True)
    task = bar.add_task("", total=None, visible=False)

    def show(files: int, sent: int, total: int) -> None:
        nonlocal news
        bar.update(task, completed=sent, total=total, visible=True)
        news = f"sent {files:,} file{'s' * (files != 1)}, {decimal(sent)}"

    with bar if console.is_terminal else nullcontext():
        yield show
    if news:
        complain(news)
