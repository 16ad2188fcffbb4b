"""Getting a token without being sent one, and giving it up."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from ttbench.errors import InvalidInput, NotFound, TTBenchError, Unauthorized
from ttbench_cli.terminal import complain, say

if TYPE_CHECKING:
    from ttbench.models.users import IssuedToken
    from ttbench.settings import Settings

app = typer.Typer()

Url = Annotated[
    str | None,
    typer.Argument(help="The service. By default TTBENCH_URL, or that of the last login."),
]


@app.command()
def login(url: Url = None) -> None:
    """Get a token by approving a code in any browser, and save it for the other commands."""
    from ttbench import Client
    from ttbench.client import saved
    from ttbench.settings import Settings
    from ttbench_cli.job_tables import local_time

    settings = Settings()
    if (address := _address(url, settings)) is None:
        raise InvalidInput("name the service: ttbench login https://HOST")
    saved.write(settings, saved.read(settings))  # find a bad folder before anyone approves
    with Client(address) as client:
        request = client.request_login(settings.host_name)
        say(f"Open {request.url} in a browser on any machine, and type this code:")
        say(f"\n    {request.code}\n")
        token = client.await_login(request)
    logins = saved.read(settings)
    earlier = logins.tokens.get(address)
    logins.current, logins.tokens[address] = address, token
    saved.write(settings, logins)
    if earlier:
        with suppress(TTBenchError):  # it expires anyway
            _revoke(address, earlier)
    until = f", until {local_time(token.expires_at)}" if token.expires_at else ""
    say(f"Logged in to {address} as {token.user}{until}.")
    if settings.token:
        complain("warning: TTBENCH_TOKEN is set, so commands use that token and not this one")
    elif address != saved.address_of(settings.url or saved.default_url(settings) or ""):
        complain(f"warning: commands here use another service: set TTBENCH_URL={address}")


@app.command()
def logout(url: Url = None) -> None:
    """Revoke the token that `ttbench login` saved, and forget it."""
    from ttbench.client import saved
    from ttbench.settings import Settings

    settings = Settings()
    logins, address = saved.read(settings), _address(url, settings)
    if address is None or (token := logins.tokens.pop(address, None)) is None:
        raise NotFound("no login is saved" + (f" for {address}" if address else ""))
    if logins.current == address:
        logins.current = None
    saved.write(settings, logins)
    try:
        _revoke(address, token)
    except TTBenchError as error:
        command = f"ttbench user revoke {token.user} --id {token.id}"
        complain(f"error: the token is forgotten here, but not revoked: {error}")
        complain(f"To revoke it later, run: {command}")
        raise typer.Exit(1) from None
    say(f"Logged out of {address}.")


def _address(url: str | None, settings: "Settings") -> str | None:
    from ttbench.client import saved

    url = url or settings.url or saved.read(settings).current
    return url and saved.address_of(url if "://" in url else f"https://{url}")


def _revoke(address: str, token: "IssuedToken") -> None:
    from ttbench import Client

    with Client(address, token.token, timeout=10) as client, suppress(Unauthorized):
        client.revoke_tokens(token.user, token.id)
