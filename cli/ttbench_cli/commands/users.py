"""Commands about users. They use the API of TTBENCH_URL or a login, else the database itself."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from ttbench_cli.options import AsJson, parse_duration
from ttbench_cli.terminal import complain, print_json, print_table, say

if TYPE_CHECKING:
    from ttbench.models.users import IssuedToken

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
Expires = Annotated[
    str | None, typer.Option(metavar="TIME", help="How long the token works, such as 90d.")
]


@user.command()
def add(
    name: str,
    admin: Annotated[bool, typer.Option("--admin")] = False,
    commands: Commands = None,
    weight: Weight = None,
    max_queued: MaxQueued = None,
    max_devices: MaxDevices = None,
    expires: Expires = None,
) -> None:
    """Add a user, and print their token."""
    from ttbench_cli.accounts import accounts

    with accounts() as store:
        given = _given(admin, commands, weight, max_queued, max_devices)
        _print_token(store.add_user(name, expires_in_s=_seconds(expires), **given))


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
def token(name: str, expires: Expires = None) -> None:
    """Print one more token for a user."""
    from ttbench_cli.accounts import accounts

    with accounts() as store:
        _print_token(store.add_token(name, expires_in_s=_seconds(expires)))


@user.command()
def rotate(name: str, expires: Expires = None) -> None:
    """Print a new token for a user, and revoke their others."""
    from ttbench_cli.accounts import accounts

    with accounts() as store:
        _print_token(store.add_token(name, rotate=True, expires_in_s=_seconds(expires)))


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
        (
            t.id,
            *(at and local_time(at) for at in (t.created_at, t.revoked_at, t.expires_at)),
            t.note,
        )
        for t in held
    )
    print_table(("id", "created", "revoked", "expires", "note"), rows, "No tokens.")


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


@user.command()
def invite(
    name: str,
    email: Annotated[str | None, typer.Option(help="Their address at the provider.")] = None,
    subject: Annotated[str | None, typer.Option(help="Or the provider's id for them.")] = None,
) -> None:
    """Let someone sign in as this user through the identity provider. It adds a new user."""
    from ttbench_cli.accounts import accounts

    with accounts() as store:
        is_new = name not in [each.name for each in store.users()]
        store.invite_user(name, email=email, subject=subject)
    say(f"{email or subject} may now sign in as {'the new user ' * is_new}{name}.")


@user.command()
def unlink(name: str) -> None:
    """Let nobody sign in as this user. Their tokens go on working: `revoke` ends those."""
    from ttbench_cli.accounts import accounts

    with accounts() as store:
        store.unlink_user(name)
    say(f"Nobody signs in as {name} now.")


@user.command()
def identities(as_json: AsJson = False) -> None:
    """List who signs in as each user, or is invited to."""
    from ttbench_cli.accounts import accounts

    with accounts() as store:
        known = store.identities()
    if as_json:
        print_json(known)
        return
    rows = ((i.user, i.email, i.subject, i.issuer or "(invited)") for i in known)
    empty = "Nobody signs in through a provider. Invite someone with `ttbench user invite`."
    print_table(("user", "email", "subject", "issuer"), rows, empty)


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


def _seconds(expires: str | None) -> float | None:
    return None if expires is None else parse_duration(expires, "--expires")


def _print_token(issued: "IssuedToken") -> None:
    """Scripts read the token from standard output, so nothing else goes there."""
    from ttbench_cli.job_tables import local_time

    say(issued.token)
    if issued.expires_at:
        complain(f"It expires at {local_time(issued.expires_at)}.")


def _given(
    admin: bool | None,
    commands: bool | None,
    weight: float | None,
    max_queued: int | None,
    max_devices: int | None,
) -> dict[str, Any]:
    values = {"admin": admin, "commands": commands, "weight": weight, "max_queued": max_queued}
    given: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
    if max_devices is not None:
        given["max_devices"] = max_devices or None
    return given
