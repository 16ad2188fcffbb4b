"""Who is calling, by token or by cookie, and how often they may."""

import hashlib
import math
import secrets
import time
import zlib
from collections.abc import Awaitable, Callable
from ipaddress import IPv6Address, IPv6Network
from typing import Annotated

from fastapi import Depends, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from ttbench.errors import Forbidden, LimitReached, Unauthorized
from ttbench.models.users import User
from ttbench_api.dependencies import Store
from ttbench_store.users import logins
from ttbench_store.users import service as users
from ttbench_store.users.logins import COOKIE_LIFE

KEY_HEADER = "X-TTBench-Key"
_COOKIE_PREFIX = "ttbench_login_"

# A request that waits or streams stands in for many that poll, so it counts for less.
_WAITING_COST = 0.2
# For each address, on the routes that log in.
STRANGER_RATE, STRANGER_BURST = 10, 100
_MAX_BUCKETS = 100_000
RECHECK_S = 15  # for which a request that waits or streams is trusted without a new look
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class RateLimit:
    """For the event loop's thread only."""

    def __init__(self, rate: float, burst: float) -> None:
        self._rate, self._burst = rate, burst
        self._buckets: dict[str, tuple[float, float]] = {}

    def take(self, user: str, cost: float) -> None:
        now = time.monotonic()
        left, then = self._buckets.get(user, (self._burst, now))
        left = min(self._burst, left + (now - then) * self._rate)
        if left < cost:
            raise LimitReached(
                f"{user} is past the limit of {self._rate:g} requests a second, "
                f"in bursts of {self._burst:g}",
                retry_after=math.ceil((cost - left) / self._rate),
                field="rate",
            )
        if len(self._buckets) >= _MAX_BUCKETS:  # there is no end to strangers' addresses
            self._buckets.clear()
        self._buckets[user] = left - cost, now


async def limit_strangers(request: Request) -> None:
    request.app.state.stranger_limit.take(address_of(request), 1)


def address_of(request: Request) -> str:
    """Behind a proxy that uvicorn trusts, it is the address that the proxy saw. With IPv6 it is
    the /64, as one machine may use any address of that."""
    host = request.client.host[:64] if request.client else "an unknown address"
    try:
        address = IPv6Address(host)
    except ValueError:
        return host
    if address.ipv4_mapped or address.is_loopback:
        return str(address.ipv4_mapped or address)
    return str(IPv6Network((int(address), 64), strict=False))


# The dashboard's cookie, and the key without which it only reads.
#
# SameSite does not tell ports apart: a page on another port of this host can send the cookie, and
# that page's server even receives it. So a request that changes something must also show a key,
# which the dashboard keeps in its own origin's storage. The cookie is a digest of that key.


def new_login() -> tuple[str, str]:
    """A key and its cookie."""
    key = secrets.token_urlsafe(32)
    return key, _cookie_of(key)


def presented_cookies(request: Request) -> list[str]:
    """The cookies that may vouch for this request. Services on other ports add theirs."""
    cookies = [value for name, value in request.cookies.items() if name.startswith(_COOKIE_PREFIX)]
    if request.method in ("GET", "HEAD"):
        return cookies
    keyed = _cookie_of(request.headers.get(KEY_HEADER, ""))
    return [cookie for cookie in cookies if secrets.compare_digest(cookie.encode(), keyed.encode())]


def set_login_cookie(request: Request, response: Response, cookie: str) -> None:
    # A proxy that ends TLS may hide the scheme, but the browser's Origin still has it.
    https = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    seconds = int(COOKIE_LIFE.total_seconds())
    # Lax, so that a link from a chat or a pull request opens logged in.
    response.set_cookie(
        _cookie_name(request), cookie, max_age=seconds, secure=https, httponly=True, samesite="lax"
    )


def delete_login_cookie(request: Request, response: Response) -> None:
    response.delete_cookie(_cookie_name(request), httponly=True)


def _cookie_name(request: Request) -> str:
    """One for each host and port, so that two tunnels to localhost keep a login each."""
    return f"{_COOKIE_PREFIX}{zlib.crc32(request.headers.get('host', '').encode()):08x}"


def _cookie_of(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


# Who is calling.


async def authenticate(request: Request, database: Store, bearer: Bearer) -> User:
    user = await _identify(request, database, bearer)
    request.app.state.rate_limit.take(user.name, _WAITING_COST if _waits(request) else 1)
    return user


async def _identify(request: Request, database: Store, bearer: Bearer) -> User:
    if bearer is not None:
        user = await database.read_async(users.authenticate, bearer.credentials)
        if user is None:
            raise await database.read_async(users.refusal, bearer.credentials)
    else:
        held = presented_cookies(request)
        user = await database.read_async(logins.authenticate, held) if held else None
        if user is None:
            raise Unauthorized(
                "send `Authorization: Bearer TOKEN`; the CLI reads TTBENCH_TOKEN, "
                "or the token that `ttbench login` saves"
            )
    return user


Caller = Annotated[User, Depends(authenticate)]


async def _require_admin(caller: Caller) -> User:
    if not caller.admin:
        raise Forbidden("only an admin may do this")
    return caller


Admin = Annotated[User, Depends(_require_admin)]


async def _token_behind(request: Request, database: Store, bearer: Bearer) -> int:
    token = bearer.credentials if bearer else None
    return await database.read_async(logins.token_behind, token, presented_cookies(request))


CallersToken = Annotated[int, Depends(_token_behind)]  # its id, also for a caller with a cookie


async def _access_check(
    request: Request, database: Store, bearer: Bearer
) -> Callable[[], Awaitable[None]]:
    checked = time.monotonic()

    async def check() -> None:
        nonlocal checked
        if time.monotonic() - checked >= RECHECK_S:
            await _identify(request, database, bearer)
            checked = time.monotonic()

    return check


# A request that has waited calls it before it answers, as its token may have ended meanwhile.
AccessCheck = Annotated[Callable[[], Awaitable[None]], Depends(_access_check)]


def _waits(request: Request) -> bool:
    route = request.scope["route"].name
    may_wait = route in ("get_job", "job_output", "get_experiment", "get_bisection")
    return route == "job_events" or (may_wait and "wait" in request.query_params)
