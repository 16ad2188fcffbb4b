"""Commands about users. They use the API if TTBENCH_URL is set, and else the database itself."""

from typing import Annotated

import typer

from ttbench_cli.options import AsJson
from ttbench_cli.terminal import print_json, print_table, say

app = typer.Typer()
user = typer.Typer(help="Add users, and manage their tokens and shares.", no_args_is_help=True)
app.add_typer(user, name="user")

Commands = Annotated[
    bool | None,
    typer.Option("--commands/--no-commands", help="May they run their own code? Admins may."),
]
Weight = Annotated[float | None, typer.Option(help="Their share of device time; 1 at first.")]
MaxQueued = Annotated[int | None, typer.Option(help="Jobs that may wait; 1000 at first.")]
MaxDevices = Annotated[int | None, typer.Option(help="Devices at once; 0, at first, is no limit.")]


@user.command()
def add(
    name: str,
    admin: Annotated[bool, typer.Option("--admin")] = False,
    commands: Commands = None,
    weight: Weight = None,
    max_queued: MaxQueued = None,
    max_devices: MaxDevices = None,
) -> None:
    """Add a user, and print their token."""
    from ttbench_cli.accounts import accounts

    with accounts() as store:
        given = _given(admin, commands, weight, max_queued, max_devices)
        say(store.add_user(name, **given).token)


@user.command("set")
def change(
    name: str,
    admin: Annotated[bool | None, typer.Option("--admin/--no-admin")] = None,
    commands: Commands = None,
    weight: Weight = None,
    max_queued: MaxQueued = None,
    max_devices: MaxDevices = None,
) -> None:
    """Change a user's weight, limits, role or right to run commands."""
    from ttbench_cli.accounts import accounts

    with accounts() as store:
        given = _given(admin, commands, weight, max_queued, max_devices)
        print_json(store.change_user(name, **given))


@user.command()
def disable(name: str) -> None:
    """Cancel a user's jobs, end their reservations and shut them out. Their results stay."""
    from ttbench_cli.accounts import accounts

    with accounts() as store:
        say(f"{store.disable_user(name).name} is disabled.")


@user.command()
def enable(name: str) -> None:
    """Let a disabled user in again, with the tokens that they had."""
    from ttbench_cli.accounts import accounts

    with accounts() as store:
        say(f"{store.enable_user(name).name} is enabled.")


@user.command("list")
def list_users(as_json: AsJson = False) -> None:
    """List users, with their recent use in device-seconds."""
    from ttbench_cli.accounts import accounts

    with accounts() as store:
        users = store.users()
    if as_json:
        print_json(users)
        return
    rows = (
        (
            u.name,
            ("admin" if u.admin else "user" + ", commands" * u.commands)
            + ", disabled" * u.disabled,
            u.weight,
            round(u.used_s),
            u.max_queued,
            u.max_devices,
        )
        for u in users
    )
    headers = ("user", "role", "weight", "used (s)", "max queued", "max devices")
    print_table(headers, rows, "No users. Add one with `ttbench user add NAME --admin`.")


@user.command()
def token(name: str) -> None:
    """Print one more token for a user."""
    from ttbench_cli.accounts import accounts

    with accounts() as store:
        say(store.add_token(name).token)


@user.command()
def rotate(name: str) -> None:
    """Print a new token for a user, and revoke their others."""
    from ttbench_cli.accounts import accounts

    with accounts() as store:
        say(store.add_token(name, rotate=True).token)


@user.command()
def tokens(name: str, as_json: AsJson = False) -> None:
    """List a user's tokens by id."""
    from ttbench_cli.accounts import accounts
    from ttbench_cli.job_tables import local_time

    with accounts() as store:
        held = store.tokens(name)
    if as_json:
        print_json(held)
        return
    rows = (
        (t.id, local_time(t.created_at), t.revoked_at and local_time(t.revoked_at)) for t in held
    )
    print_table(("id", "created", "revoked"), rows, "No tokens.")


@user.command()
def revoke(
    name: str,
    token_id: Annotated[int | None, typer.Option("--id", help="Only this token.")] = None,
) -> None:
    """Revoke a user's tokens. Their jobs and reservations go on: `disable` ends those."""
    from ttbench_cli.accounts import accounts

    with accounts() as store:
        store.revoke_tokens(name, token_id)
    say("Revoked.")


@app.command()
def audit(
    limit: Annotated[int, typer.Option(min=1, max=10**6)] = 50, as_json: AsJson = False
) -> None:
    """List what admins did, newest first."""
    from ttbench_cli.accounts import accounts
    from ttbench_cli.job_tables import local_time

    with accounts() as store:
        entries = list(store.audit(limit=limit))
    if as_json:
        print_json(entries)
        return
    rows = ((local_time(e.at), e.actor, e.action, e.subject, e.details or None) for e in entries)
    print_table(("time", "who", "action", "subject", "details"), rows, "Nothing is recorded.")


def _given(
    admin: bool | None,
    commands: bool | None,
    weight: float | None,
    max_queued: int | None,
    max_devices: int | None,
) -> dict[str, object]:
    values = {"admin": admin, "commands": commands, "weight": weight, "max_queued": max_queued}
    given: dict[str, object] = {name: value for name, value in values.items() if value is not None}
    if max_devices is not None:
        given["max_devices"] = max_devices or None
    return given
