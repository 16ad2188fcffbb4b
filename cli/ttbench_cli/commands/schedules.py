"""Commands about schedules."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ttbench.errors import InvalidInput
from ttbench_cli import options
from ttbench_cli.options import AsJson, format_duration, parse_duration
from ttbench_cli.terminal import complain, print_json, print_table, say

if TYPE_CHECKING:
    from datetime import datetime

    from ttbench import Client
    from ttbench.models.schedules import Firing, Schedule
    from ttbench_cli.sources import RunFlags

app = typer.Typer()
schedule = typer.Typer(
    help="Run a job at set times, and explain its changes.", no_args_is_help=True
)
app.add_typer(schedule, name="schedule")

_FROM_GIT = ("commit", "commit_time", "dirty")

Named = Annotated[str, typer.Argument(metavar="NAME")]
File = Annotated[str | None, typer.Argument(metavar="[FILE | -- COMMAND...]", show_default=False)]
Whose = Annotated[str | None, typer.Option("--user", help="Whose schedule, if not your own.")]
Zone = Annotated[
    str | None, typer.Option("--timezone", metavar="ZONE", help="Such as Asia/Tokyo. At first UTC.")
]
Explain = Annotated[
    bool | None,
    typer.Option("--explain/--no-explain", help="Bisect the changes that it finds. At first on."),
]
Budget = Annotated[
    str | None,
    typer.Option(metavar="DURATION", help="Device time to explain one change. At first 1h."),
]
_CRON = typer.Option(metavar="EXPR", help="When, as in a crontab: '0 2 * * *' is 02:00 each day.")


@schedule.command(cls=options.TakesCommand)
def add(
    context: typer.Context,
    named: Named,
    cron: Annotated[str, _CRON],
    file: File = None,
    timezone: Zone = None,
    explain: Explain = None,
    budget: Budget = None,
    device: options.Device = None,
    chips: options.Chips = None,
    name: options.Name = None,
    label: options.Label = None,
    setup: options.Setup = None,
    with_: options.With = None,
    env: options.Env = None,
    lower: options.Lower = None,
    higher: options.Higher = None,
    timeout: options.Timeout = None,
    runtime: options.Runtime = None,
    priority: options.Priority = None,
    each: options.Each = False,
    as_json: AsJson = False,
) -> None:
    """Store a job, or this folder and a command, to be run at set times."""
    from ttbench import Client

    if not (file or context.meta["argv"]):
        raise InvalidInput("say what to run: a FILE, or `-- COMMAND...`")
    settings = _settings(timezone=timezone, explain=explain, budget=budget)
    with Client() as client:
        added = client.add_schedule(named, cron, _new_job(client, context), **settings)
    _report(added, as_json=as_json)


@schedule.command(cls=options.TakesCommand)
def update(
    context: typer.Context,
    named: Named,
    file: File = None,
    cron: Annotated[str | None, _CRON] = None,
    timezone: Zone = None,
    explain: Explain = None,
    budget: Budget = None,
    force: Annotated[
        bool, typer.Option("--force", help="Run this commit, though it is an older one.")
    ] = False,
    device: options.Device = None,
    chips: options.Chips = None,
    name: options.Name = None,
    label: options.Label = None,
    setup: options.Setup = None,
    with_: options.With = None,
    env: options.Env = None,
    lower: options.Lower = None,
    higher: options.Higher = None,
    timeout: options.Timeout = None,
    runtime: options.Runtime = None,
    priority: options.Priority = None,
    each: options.Each = False,
    user: Whose = None,
    as_json: AsJson = False,
) -> None:
    """Give a schedule this folder's files and commit, as CI does at each push.

    It keeps its command and flags, unless a FILE or a command replaces the whole job. With only
    --cron, --timezone, --explain or --budget, the job stays as it is.
    """
    from ttbench import Client
    from ttbench_cli.sources import given_flags

    settings = _settings(cron=cron, timezone=timezone, explain=explain, budget=budget)
    has_flags = each or force or any(v != {} for v in given_flags(context.params).values())
    with Client() as client:
        client.schedule(named, user=user)  # before anything is sent
        job = None
        if file or context.meta["argv"]:
            job = _new_job(client, context)
        elif has_flags or not settings:
            job = _renewed(client, context, client.schedule_spec(named, user=user))
        updated = client.update_schedule(named, job, user=user, force=force, **settings)
    _report(updated, as_json=as_json)


def _settings(budget: str | None, **given: object) -> dict[str, Any]:
    given["budget_s"] = None if budget is None else parse_duration(budget, "--budget")
    return {key: value for key, value in given.items() if value is not None}


def _new_job(client: "Client", context: typer.Context) -> dict[str, Any]:
    from ttbench.spatter.suites import read_suite
    from ttbench.submission.body import decode_job
    from ttbench_cli import sources

    params, words = context.params, context.meta["argv"]
    if params["file"] and words:
        raise InvalidInput("give a FILE or a command, not both")
    if params["file"]:
        return _with_flags(client, context, decode_job(read_suite(params["file"])))
    flags = sources.read_flags(Path(), sources.given_flags(params))
    command = sources.read_command(words, flags, each=params["each"])
    sources.describe(command.checkout)
    return command.send(client)


def _renewed(client: "Client", context: typer.Context, job: dict[str, Any]) -> dict[str, Any]:
    """The stored job, with the current folder if it is a command. A checkout that is on no branch,
    as CI's often are, keeps the stored branch."""
    from ttbench.command.checkout import read_checkout
    from ttbench_cli import sources

    if job["kind"] == "command" or context.params["with_"]:
        job["labels"] = {k: v for k, v in job["labels"].items() if k not in _FROM_GIT}
    if job["kind"] == "command":
        sources.describe(checkout := read_checkout(Path()))
        with sources.upload_bar() as progress:
            files = client.upload(checkout.files, progress)
        job["source"] = job.get("source", {}) | {"files": files}
        job["labels"] |= checkout.labels
    return _with_flags(client, context, job)


def _with_flags(client: "Client", context: typer.Context, job: dict[str, Any]) -> dict[str, Any]:
    """`--label` and `--env` add to what the job has, and any other flag replaces its part."""
    from ttbench.models.jobs import JobRequest
    from ttbench.validation import validate
    from ttbench_cli import sources

    flags = validate(sources.RunFlags, sources.given_flags(context.params))
    request = validate(JobRequest, job)
    requirements = sources.send_requirements(client, sources.read_requirements(flags.with_))
    target = flags.target | {"each": context.params["each"]}
    source = {"setup": flags.setup, "requirements": requirements}
    for part, values in (("target", target), ("source", source), ("labels", flags.label)):
        if given := {key: value for key, value in values.items() if value or part == "labels"}:
            job[part] = (job.get(part) or {}) | given
    if (flags.chips or 1) > 1 and not context.params["each"]:
        job["target"].pop("each", None)  # the two exclude each other
    limits = {"priority": flags.priority, "timeout_s": flags.timeout}
    job |= {key: value for key, value in limits.items() if value is not None}
    return job | {"cases": _cases(request.kind, request.cases, flags)}


def _cases(kind: str, cases: list[Any], flags: "RunFlags") -> list[Any]:
    given = flags.model_dump(include={"name", "env", "lower", "higher"}, exclude_defaults=True)
    if not given:
        return cases
    if kind != "command" or not all(isinstance(case, dict) for case in cases):
        raise InvalidInput("only a command takes it", field=f"--{next(iter(given))}")
    return [case | given | {"env": {**case.get("env", {}), **flags.env}} for case in cases]


@schedule.command("list")
def list_(
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the schedules, with when each is next due and how its last firing went."""
    from ttbench_cli.service import connect

    with connect() as client:
        found = client.schedules(user=user)
    if as_json:
        print_json(found)
        return
    rows = (
        [s.name, s.user, s.cron, s.timezone, _next(s), _runs(s), s.sides, _outcome(s.last_firing)]
        for s in found
    )
    headers = ("schedule", "user", "cron", "time zone", "next", "runs", "sides", "last firing")
    print_table(headers, rows, "There are no schedules: `ttbench schedule add` makes one.")


@schedule.command()
def show(
    named: Named,
    user: Whose = None,
    limit: Annotated[int, typer.Option(min=1, help="How many firings and sides to list.")] = 10,
    as_json: AsJson = False,
) -> None:
    """Show a schedule, with its job and its latest firings and sides."""
    import shlex
    from contextlib import suppress

    from ttbench.errors import Forbidden
    from ttbench_cli.service import connect

    with connect() as client:
        found, job = client.schedule(named, user=user), None
        firings = list(client.firings(named, user=user, limit=limit))
        sides = list(client.schedule_sides(named, user=user, limit=limit))
        with suppress(Forbidden):
            job = client.schedule_spec(named, user=user)
    if as_json:
        print_json({**dict(found), "job": job, "firings": firings, "latest_sides": sides})
        return
    _report(found, as_json=False)
    for case in job["cases"] if job and found.kind == "command" else []:
        say(f"Command: {shlex.join(case['argv'])}")
    budget = f"explained, each within {format_duration(found.budget_s)} of device time"
    say(f"Changes are {budget if found.explain else 'not explained'}.\n")
    rows = ([_local(each.at, found), each.side, _outcome(each)] for each in firings)
    print_table(("fired", "side", "outcome"), rows, "It has not fired yet.")
    say("")
    rows = ([s.number, s.commit and s.commit[:12], _local(s.added_at, found)] for s in sides)
    print_table(("side", "commit", "added"), rows, "")


@schedule.command()
def pause(named: Named, user: Whose = None, as_json: AsJson = False) -> None:
    """Stop a schedule from firing. It still takes updates."""
    from ttbench_cli.service import connect

    with connect() as client:
        _report(client.pause_schedule(named, user=user), as_json=as_json)


@schedule.command()
def resume(named: Named, user: Whose = None, as_json: AsJson = False) -> None:
    """Let a paused schedule fire again, from its next time on."""
    from ttbench_cli.service import connect

    with connect() as client:
        _report(client.resume_schedule(named, user=user), as_json=as_json)


@schedule.command()
def run(
    named: Named,
    user: Whose = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the job to its end.")] = False,
    as_json: AsJson = False,
) -> None:
    """Queue a schedule's job now, and print its id."""
    from ttbench import Client
    from ttbench_cli.commands.jobs import announce

    with Client() as client:
        announce(client, client.run_schedule(named, user=user), wait=wait, as_json=as_json)


@schedule.command()
def remove(named: Named, user: Whose = None) -> None:
    """Remove a schedule and its sides. Its jobs and their results stay."""
    from ttbench_cli.service import connect

    with connect() as client:
        client.remove_schedule(named, user=user)
    say(f"Schedule {named} is removed.")


def _report(found: "Schedule", *, as_json: bool) -> None:
    for warning in found.warnings:
        complain(f"warning: {warning}")
    if as_json:
        print_json(found)
        return
    when = "It is paused" if found.paused else f"It is next due at {_next(found)}"
    timing = f"'{found.cron}' in {found.timezone}"
    say(f"Schedule {found.name} runs {_runs(found)} (side {found.side.number}) at {timing}.")
    say(f"{when}.")


def _runs(found: "Schedule") -> str:
    return f"commit {found.side.commit[:12]}" if found.side.commit else f"its {found.kind} job"


def _next(found: "Schedule") -> str:
    return _local(found.next_at, found) if found.next_at else "paused"


def _local(time: "datetime", found: "Schedule") -> str:
    from contextlib import suppress
    from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

    with suppress(ZoneInfoNotFoundError):  # a client may have no list of zones, and shows UTC
        time = time.astimezone(ZoneInfo(found.timezone))
    return f"{time:%Y-%m-%d %H:%M %Z}"


def _outcome(firing: "Firing | None") -> str | None:
    if firing and firing.job_id:
        return f"job {firing.job_id}, {firing.job_state}"
    return f"{firing.outcome}: {firing.reason}" if firing else None
