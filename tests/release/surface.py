"""What programs rely on, as plain data, of whichever ttbench this process imports."""

import ast
import inspect
import pkgutil
import re
import typing
from dataclasses import replace
from enum import EnumMeta
from importlib import import_module
from pathlib import Path

import typer
from pydantic import BaseModel

import ttbench
import ttbench.models
from ttbench.client.history import Results
from ttbench.hardware import Description
from ttbench.kinds import get_kind, series_id
from ttbench.spatter import flags as spatter_flags
from ttbench.spatter.suites import read_suite
from ttbench.submission.body import decode_job
from ttbench_api.app import create_app
from ttbench_api.settings import ApiSettings
from ttbench_cli.main import app

_PROTOCOLS = ("__enter__", "__exit__", "__iter__", "__next__")


def openapi(folder):
    return create_app(ApiSettings(data=folder)).openapi()


def commands():
    """Each command's flags by spelling, and its arguments by position."""
    found = dict(_commands("ttbench", typer.main.get_command(app)))
    for action in spatter_flags._parser()._actions:
        value = {0: "none", "?": "optional"}.get(action.nargs, "required")
        found["ttbench spatter"] |= {flag: {"value": value} for flag in action.option_strings}
    return found


def _commands(name, command):
    inputs, position = {}, 0
    for each in command.params:
        if each.param_type_name == "argument":
            position += 1
            inputs[f"argument {position}"] = _input(each)
        elif not each.hidden:
            inputs |= dict.fromkeys([*each.opts, *each.secondary_opts], _input(each))
    yield name, inputs
    for word, child in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", child)


def _input(parameter):
    kind = parameter.type_descriptor.annotation
    default = getattr(parameter.default, "value", parameter.default)
    facts = {
        "value": "none" if getattr(parameter, "is_flag", False) else "required",
        "required": parameter.required,
        "repeats": parameter.multiple or parameter.nargs == -1,
        "default": str(default) if isinstance(default, Path) else default,
        "choices": [each.value for each in kind] if isinstance(kind, EnumMeta) else [],
        "min": getattr(parameter, "min", None),
        "max": getattr(parameter, "max", None),
    }
    return {
        key: fact for key, fact in facts.items() if fact is not False and fact not in (None, [])
    }


def python_names():
    """Every public name, dotted, with what callers rely on."""
    # `Results` has no public name, but `Client.results` returns one.
    found = describe("ttbench.Client.results()", Results)
    del found["ttbench.Client.results()"]
    models = [
        each.name for each in pkgutil.iter_modules(ttbench.models.__path__, "ttbench.models.")
    ]
    for name in ["ttbench", "ttbench.errors", "ttbench.analysis", "ttbench.ops", *models]:
        module = import_module(name)
        for public in getattr(module, "__all__", None) or _defined_in(module):
            found |= describe(f"{name}.{public}", getattr(module, public))
    return found


def _defined_in(module):
    """Its own names, and those that it exports again, as after a move."""
    names = []
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            names.append(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names += [target.id for target in targets if isinstance(target, ast.Name)]
        elif isinstance(node, ast.ImportFrom):  # `from MODULE import NAME as NAME`
            names += [alias.name for alias in node.names if alias.asname == alias.name]
    return [
        name
        for name in names
        if not name.startswith("_") and not isinstance(getattr(module, name), typing.TypeVar)
    ]


def describe(name, value):
    """The value, and a class's members, by dotted name."""
    if inspect.isfunction(value) or inspect.ismethod(value):
        return {name: {"parameters": _parameters(value)}}
    if typing.get_origin(value) or not inspect.isclass(value):
        return {name: {}}
    ours = [base for base in value.__mro__ if base.__module__.startswith(("ttbench", "tests"))]
    members = {member for base in ours for member in vars(base)} - {"model_config"}
    members |= set(getattr(value, "model_fields", ())) | set(vars(value).get("__annotations__", ()))
    facts = {}
    if issubclass(value, BaseException):
        facts["bases"] = [base.__name__ for base in value.__mro__[1:-1]]
    # Callers build requests, which refuse unknown keys. They only read the other models.
    if not issubclass(value, BaseModel):
        facts["parameters"] = _parameters(value.__init__)
    elif value.model_config.get("extra") == "forbid":
        facts["parameters"] = _parameters(value)
    found = {name: facts}
    for member in sorted(members):
        if member in _PROTOCOLS or not member.startswith("_"):
            found |= describe(f"{name}.{member}", getattr(value, member, None))
    return found


def _parameters(function):
    return [
        {"name": each.name, "kind": each.kind.name.lower()}
        | ({} if each.default is each.empty else {"default": _spelled(each.default)})
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]


def _spelled(default):
    """A default, in a spelling that lasts: an object's own would change as it gains fields."""
    plain = default is None or isinstance(default, str | int | float | list | dict | tuple)
    text = repr(default)
    return text if plain and not re.search(r"\w\(", text) else "..."


def series_ids(job, description):
    """The series of each case of a job, or of a shipped suite, once settled on a device."""
    body = decode_job(read_suite(job)) if isinstance(job, str) else job
    name = body.get("kind", "spatter")
    kind = get_kind(name)
    suite = kind.resolve(body["cases"], body.get("options", {}))
    device = replace(Description(**description), mesh=suite.mesh)
    return [
        series_id(name, case.config, case.options, device.fidelity, device.device_class)
        for case in (kind.settle(case, device) for case in suite.cases)
    ]
