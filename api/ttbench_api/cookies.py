"""The dashboard's cookie, and the key without which it only reads.

SameSite does not tell ports apart: a page on another port of this host can send the cookie, and
that page's server even receives it. So a request that changes something must also show a key,
which the dashboard keeps in its own origin's storage. The cookie is a digest of that key.
"""

import hashlib
import secrets
import zlib

from fastapi import Request, Response

from ttbench_store.users.logins import COOKIE_LIFE

KEY_HEADER = "X-TTBench-Key"
_PREFIX = "ttbench_login_"


def new_login() -> tuple[str, str]:
    """A key and its cookie."""
    key = secrets.token_urlsafe(32)
    return key, _cookie_of(key)


def presented(request: Request) -> list[str]:
    """The cookies that may vouch for this request. Services on other ports add theirs."""
    cookies = [value for name, value in request.cookies.items() if name.startswith(_PREFIX)]
    if request.method in ("GET", "HEAD"):
        return cookies
    keyed = _cookie_of(request.headers.get(KEY_HEADER, ""))
    return [cookie for cookie in cookies if secrets.compare_digest(cookie.encode(), keyed.encode())]


def give(request: Request, response: Response, cookie: str) -> None:
    # A proxy that ends TLS may hide the scheme, but the browser's Origin still has it.
    https = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    seconds = int(COOKIE_LIFE.total_seconds())
    # Lax, so that a link from a chat or a pull request opens logged in.
    response.set_cookie(
        _name(request), cookie, max_age=seconds, secure=https, httponly=True, samesite="lax"
    )


def take_back(request: Request, response: Response) -> None:
    response.delete_cookie(_name(request), httponly=True)


def _name(request: Request) -> str:
    """One for each host and port, so that two tunnels to localhost keep a login each."""
    return f"{_PREFIX}{zlib.crc32(request.headers.get('host', '').encode()):08x}"


def _cookie_of(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()
