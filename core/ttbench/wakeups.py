"""The Celery app that both sides share. Its one message says: look for work."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

from celery import Celery
from kombu.transport import sqlalchemy as sql_transport
from kombu.utils.url import parse_url

from ttbench.errors import InvalidInput
from ttbench.kinds import content_digest

TASK = "ttbench.look_for_work"
_EMBEDDED = "sqla+sqlite:///"
# Unlike a general parser of URLs, this takes a password with a `/`, `?` or `#` as it is.
_REDIS_URL = re.compile(
    r"(?P<scheme>rediss?|sentinel)://(?:(?P<login>.*?)@)??"
    r"(?P<place>(?:[\w.-]*|\[[\w:.%]+\])(?::\d*)?(?:/\d*)?)(?:\?(?P<query>&*\w+=.*|))?"
)
_TIMEOUTS = {"socket_timeout": 2, "socket_connect_timeout": 2}

# As a transport option this would be passed on to create_engine, which refuses it.
sql_transport.Transport.polling_interval = 0.1


def queue_name(device_identity: str) -> str:
    return f"ttbench.{content_digest(device_identity)[:16]}"


def celery_app(broker: str, *, publisher: bool = False) -> Celery:
    # Celery would put another application's CELERY_BROKER_URL, and the like, before our settings.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    options: dict[str, Any]
    if broker.startswith(_EMBEDDED):
        options = {"connect_args": {"timeout": 30}}
    else:
        broker, options = _redis_settings(broker)
        if publisher:  # a dead or silent broker must not hold the publisher up
            options |= {**_TIMEOUTS, "max_retries": 0}
        else:  # nothing is gained by keeping a copy of a wake-up until it is acknowledged
            options |= {"ack_emulation": False}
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


def _redis_settings(broker: str) -> tuple[str, dict[str, Any]]:
    """The URL as kombu needs it, and the transport's options. As in Celery, a `;` separates the
    URLs of several sentinels. An option in the query of one holds for all."""
    matches = [_REDIS_URL.fullmatch(url) for url in re.split(r";(?=\w+://)", broker)]
    servers = [match for match in matches if match]
    if len(servers) < len(matches):
        raise _refusal("use redis://HOST:PORT/0")
    # Only in a web form is a + a space, and a password in base64 has some.
    queries = ((server["query"] or "").replace("+", "%2B") for server in servers)
    query = dict(pair for text in queries for pair in parse_qsl(text))
    master, password = query.pop("master_name", None), query.pop("sentinel_password", None)
    if servers[0]["scheme"] == "rediss" or any(name.startswith("ssl_") for name in query):
        # By default kombu would accept any certificate.
        verifies = query.setdefault("ssl_cert_reqs", "required") not in ("none", "CERT_NONE")
        query.setdefault("ssl_check_hostname", str(verifies))
    urls = [_quoted_url(server, query) for server in servers]
    try:
        parsed = [parse_url(url) for url in urls]
    except KeyError:
        raise _refusal("ssl_cert_reqs must be required, optional or none") from None
    except ValueError:
        raise _refusal("a host or a port is malformed") from None
    if servers[0]["scheme"] != "sentinel":
        return ";".join(urls), {}
    if not master:
        raise _refusal("use sentinel://HOST:PORT/0?master_name=NAME")
    tls = parsed[0].get("ssl", {})
    sentinels = {"password": password, "ssl": bool(tls), **tls, **_TIMEOUTS}
    return ";".join(urls), {"master_name": master, "sentinel_kwargs": sentinels}


def _quoted_url(server: re.Match[str], query: dict[str, str]) -> str:
    login = f"{quote(server['login'], safe=':%')}@" if server["login"] else ""
    return f"{server['scheme']}://{login}{server['place']}?{urlencode(query)}".removesuffix("?")


def _refusal(advice: str) -> InvalidInput:
    return InvalidInput(advice, field="TTBENCH_BROKER_URL")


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
