"""A user's command as a kind of job. See `ttbench.kinds.Kind`."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ttbench.errors import InvalidInput
from ttbench.hardware import Description
from ttbench.kinds import CASE_VALUES, Case, Fit, Suite, content_digest
from ttbench.models.common import Text
from ttbench.text import storable
from ttbench.validation import validate

MAX_CASES = 100
_MAX_CASE_CHARACTERS = 100_000
_NAME_WIDTH = 120
# These say which chip a command may open, and where its figures go.
_SET_BY_THE_WORKER = re.compile(
    r"TT_(METAL_)?VISIBLE_DEVICES|TT_METAL_(SIMULATOR|MOCK_CLUSTER_DESC_PATH|EMULE_MODE)"
    r"|TTBENCH_(OUT|CACHE)"
)


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w{0,127}", name, re.ASCII):
        raise ValueError("a variable's name has letters, digits and underscores")
    if _SET_BY_THE_WORKER.fullmatch(name):
        raise ValueError("the worker sets this variable")
    return name


_Word = Annotated[str, AfterValidator(storable)]


class _Case(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: Text = ""
    argv: list[_Word] = Field(min_length=1, max_length=4096, fail_fast=True)
    env: dict[Annotated[str, AfterValidator(_variable)], _Word] = Field(default={}, max_length=256)
    # The metrics that are better so, whatever their units suggest.
    lower: list[Text] = Field(default=[], max_length=100)
    higher: list[Text] = Field(default=[], max_length=100)


class _Cases(BaseModel):
    cases: list[_Case] = Field(max_length=MAX_CASES, fail_fast=True)


def resolve(cases: Sequence[object], options: Mapping[str, object]) -> Suite:
    if options:
        raise InvalidInput("command jobs take none: each case has its own `env`", field="options")
    named: dict[str, Case] = {}
    for number, case in enumerate(validate(_Cases, {"cases": cases}).cases):
        name = case.name or default_name(case.argv, case.env)
        if fault := f"another case is also named {name!r}" if name in named else _fault(case):
            raise InvalidInput(fault, field=f"cases[{number}]")
        config = case.model_dump() | {"name": name}
        named[name] = Case(name=name, kernel=kernel(config), config=config, options={}, bytes=0)
    return Suite(cases=list(named.values()), written=list(cases))


def _fault(case: _Case) -> str | None:
    if not case.argv[0]:
        return "the first word of argv names the program, so it cannot be empty"
    if sum(map(len, [*case.argv, *case.env.values()])) > _MAX_CASE_CHARACTERS:
        return f"argv and env have more than {_MAX_CASE_CHARACTERS:,} characters"
    if both := sorted(set(case.lower) & set(case.higher)):
        return f"{both[0]!r} cannot be better both lower and higher"
    return None


def default_name(argv: Sequence[str], env: Mapping[str, str], project: str = "") -> str:
    """Everyone can read a name, so the variables' values are in it only by their digest."""
    words = [f"{project}:"] * bool(project) + [f"${key}" for key in sorted(env)]
    name = " ".join([*words, shlex.join(argv)])
    if len(name) <= _NAME_WIDTH and not env:
        return name
    return f"{name[:_NAME_WIDTH]} #{content_digest([project, list(argv), env])[:6]}"


def published(config: Mapping[str, Any]) -> dict[str, Any]:
    """What a result keeps of a case. Results are everyone's, and variables may hold secrets."""
    return {"name": config["name"], "argv": config["argv"], "env": sorted(config["env"])}


def expanded_size(cases: Sequence[object]) -> int:
    return CASE_VALUES * len(cases)


def settle(case: Case, device: Description) -> Case:
    return case


def warnings(case: Case, device: Description) -> list[str]:
    return []


def fit(case: Case, device: Description, timeout_s: float) -> Fit:
    return Fit(host_bytes=0, device_bytes=0)


def identity(config: Mapping[str, Any]) -> dict[str, Any]:
    return {"name": config["name"]}


def kernel(config: Mapping[str, Any]) -> str:
    return "command"


def summary(config: Mapping[str, Any]) -> str:
    """The command line, unless the case's name already shows it."""
    line = shlex.join(config["argv"])
    if line[: _NAME_WIDTH // 2] in config["name"]:
        return ""
    return line if len(line) <= _NAME_WIDTH else f"{line[:_NAME_WIDTH]}..."
