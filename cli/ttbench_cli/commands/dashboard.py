"""The way into the dashboard."""

import typer

from ttbench_cli.terminal import say

app = typer.Typer()


@app.command()
def dashboard() -> None:
    """Print a link that logs in to the dashboard. It works once, within 15 minutes."""
    from ttbench import Client

    with Client() as client:
        say(client.login_link())
