"""Commands about a user's webhooks."""

import sys
from typing import Annotated

import typer

from ttbench_cli.options import AsJson
from ttbench_cli.terminal import complain, print_json, print_table, say

app = typer.Typer()
webhook = typer.Typer(help="Hear of jobs, changes and quarantines.", no_args_is_help=True)
app.add_typer(webhook, name="webhook")

WebhookId = Annotated[int, typer.Argument(metavar="ID", min=0)]


@webhook.command()
def add(
    url: Annotated[
        str, typer.Argument(help="Or - to read it from standard input, as it may be a secret.")
    ],
    events: Annotated[
        list[str] | None,
        typer.Option(
            "--event",
            metavar="EVENT",
            help="job.ended, experiment.ended, bisection.ended, change.found or "
            "device.quarantined. May be repeated. By default all, the last only for an admin.",
        ),
    ] = None,
    form: Annotated[str, typer.Option("--format", metavar="json|slack")] = "json",
    branches: Annotated[
        list[str] | None,
        typer.Option("--branch", help="Only changes on this branch. May be repeated."),
    ] = None,
    only_problems: Annotated[
        bool, typer.Option("--only-problems", help="Only failures, regressions and quarantines.")
    ] = False,
    name: Annotated[str, typer.Option(help="Tells it from others on the same host.")] = "",
    as_json: AsJson = False,
) -> None:
    """Add a webhook, and print the secret that signs its messages."""
    from ttbench_cli.service import connect

    with connect() as client:
        added = client.add_webhook(
            sys.stdin.readline().strip() if url == "-" else url,
            events=events or [],
            format=form,
            branches=branches or [],
            only_problems=only_problems,
            name=name,
        )
    if as_json:
        print_json(added)
        return
    say(f"Webhook {added.id} sends {', '.join(added.events)} to {added.origin}.")
    say(f"Its signing secret is shown this once: {added.secret}")
    say(f"Try it with `ttbench webhook test {added.id}`.")


@webhook.command("list")
def list_webhooks(
    user: Annotated[str | None, typer.Option(help="Another user's, for an admin.")] = None,
    as_json: AsJson = False,
) -> None:
    """List your webhooks."""
    from ttbench_cli.service import connect

    with connect() as client:
        webhooks = client.webhooks(user=user)
    if as_json:
        print_json(webhooks)
        return
    rows = (
        (
            w.id,
            w.name or None,
            w.origin,
            w.format,
            ", ".join(w.events) + " (only problems)" * w.only_problems,
            ", ".join(w.branches) or "all",
            "stopped" if w.stopped else "active",
            w.waiting,
        )
        for w in webhooks
    )
    headers = ("id", "name", "to", "format", "events", "branches", "state", "waiting")
    print_table(headers, rows, "No webhooks. Add one with `ttbench webhook add URL`.")


@webhook.command()
def remove(webhook_id: WebhookId) -> None:
    """Remove a webhook, with its log and whatever waits to be sent to it."""
    from ttbench_cli.service import connect

    with connect() as client:
        client.remove_webhook(webhook_id)
    say(f"Webhook {webhook_id} is removed.")


@webhook.command()
def test(webhook_id: WebhookId, as_json: AsJson = False) -> None:
    """Send a test message. Exits with 1 unless the receiver took it."""
    from ttbench_cli.service import connect

    with connect() as client:
        delivery = client.test_webhook(webhook_id)
    if as_json:
        print_json(delivery)
    elif delivery.state == "delivered":
        say(f"Delivered: the receiver answered {delivery.status}.")
    elif delivery.state == "failed":
        complain(f"Not delivered: {delivery.error}.")
    else:
        complain(f"It waits behind other messages. See `ttbench webhook log {webhook_id}`.")
    raise typer.Exit(delivery.state != "delivered")


@webhook.command()
def log(
    webhook_id: WebhookId,
    limit: Annotated[int, typer.Option(min=1, max=10**6)] = 50,
    as_json: AsJson = False,
) -> None:
    """List what was sent to a webhook or still waits, newest first."""
    from ttbench_cli.job_tables import local_time
    from ttbench_cli.service import connect

    with connect() as client:
        deliveries = list(client.deliveries(webhook_id, limit=limit))
    if as_json:
        print_json(deliveries)
        return
    rows = (
        (
            local_time(d.created_at),
            d.event,
            d.state,
            d.attempts,
            d.error or d.status,
            d.due_at and local_time(d.due_at),
            d.text,
        )
        for d in deliveries
    )
    headers = ("time", "event", "state", "attempts", "outcome", "next try", "message")
    print_table(headers, rows, "Nothing has been sent to it yet.")
