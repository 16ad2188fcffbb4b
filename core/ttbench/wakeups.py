"""The Celery app that both sides share. Its one message says: look for work."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from celery import Celery
from kombu.transport import sqlalchemy as sql_transport

from ttbench.errors import InvalidInput
from ttbench.kinds import content_digest

TASK = "ttbench.look_for_work"
_EMBEDDED = "sqla+sqlite:///"

# As a transport option this would be passed on to create_engine, which refuses it.
sql_transport.Transport.polling_interval = 0.1


def queue_name(device_identity: str) -> str:
    return f"ttbench.{content_digest(device_identity)[:16]}"


def celery_app(broker: str, *, publisher: bool = False) -> Celery:
    if not broker.startswith((_EMBEDDED, "redis://", "rediss://")):
        raise InvalidInput("use redis://HOST:PORT/0", field="TTBENCH_BROKER_URL")
    options: dict[str, Any] = {}
    if broker.startswith(_EMBEDDED):
        options = {"connect_args": {"timeout": 30}}
    elif publisher:  # a dead or silent broker must not hold the publisher up
        options = {"socket_timeout": 2, "socket_connect_timeout": 2, "max_retries": 0}
    else:  # nothing is gained by keeping a copy of a wake-up until it is acknowledged
        options = {"ack_emulation": False}
    app = Celery("ttbench", broker=broker, set_as_current=False)
    app.conf.update(
        accept_content=["json"],
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_transport_options=options,
        task_acks_late=False,
        task_ignore_result=True,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        worker_prefetch_multiplier=1,
    )
    return app


def prepare_queue(app: Celery, queue: str) -> None:
    """On the embedded broker, make the tables and the queue, which processes would race for."""
    with _embedded_channel(app) as channel:
        if channel is not None:
            channel.queue_declare(queue)


def prune_delivered(app: Celery) -> None:
    """The embedded broker would keep every delivered message for ever."""
    with _embedded_channel(app) as channel:
        if channel is not None:
            channel.session.query(channel.message_cls).filter_by(visible=False).delete()
            channel.session.commit()


@contextmanager
def _embedded_channel(app: Celery) -> Iterator[Any]:
    broker: str = app.conf.broker_url
    if not broker.startswith(_EMBEDDED):
        yield None
        return
    with Path(broker.removeprefix(_EMBEDDED) + ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with app.connection_for_write() as connection:
            yield connection.default_channel
