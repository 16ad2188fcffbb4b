"""Logging in and out, and the pages that need no login."""

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel, Field

from ttbench.errors import NotFound, Unauthorized
from ttbench.models.common import Text
from ttbench.models.logins import LoginRequest
from ttbench.models.users import IssuedToken
from ttbench_api import auth
from ttbench_api.auth import Bearer, authenticate
from ttbench_api.dashboard.rendering import render
from ttbench_api.dependencies import Store
from ttbench_store.users import identities, login_requests, logins

if TYPE_CHECKING:
    from ttbench_api.oidc import Provider

router = APIRouter()

_STRANGERS = [Depends(auth.limit_strangers)]


@router.get("/docs")
def api_docs(request: Request) -> Response:
    return render(request, "docs.html")


@router.get("/login")
@router.get("/login/callback")
def login_page(request: Request) -> Response:
    return render(request, "login.html")


@router.post("/login", dependencies=_STRANGERS)
def log_in(request: Request, response: Response, bearer: Bearer, database: Store) -> dict[str, str]:
    """The secret comes in a header, which no other site can make a browser send."""
    if bearer is None:
        raise Unauthorized("paste a token")
    key, cookie = auth.new_login()
    with database.write() as session:
        logins.log_in(session, bearer.credentials, cookie)
    auth.set_login_cookie(request, response, cookie)
    return {"key": key}


@router.post("/logout", status_code=204, dependencies=[Depends(authenticate)])
def log_out(request: Request, response: Response, database: Store) -> None:
    with database.write() as session:
        logins.log_out(session, auth.presented_cookies(request))
    auth.delete_login_cookie(request, response)


# Signing in through the identity provider. `static/login.js` takes the browser there and back.


class _Callback(BaseModel):
    state: Text
    code: Annotated[str, Field(pattern=r"^[ -~]+$", max_length=8192)]


@router.post("/login/oidc", dependencies=_STRANGERS)
async def begin_sign_in(request: Request) -> dict[str, str]:
    secret, url = await _provider(request).begin()
    return {"secret": secret, "url": url, "home": request.app.state.settings.public_url}


@router.post("/login/callback", dependencies=_STRANGERS)
async def finish_sign_in(
    body: _Callback, request: Request, response: Response, bearer: Bearer, database: Store
) -> dict[str, str]:
    if bearer is None:
        raise Unauthorized("This sign-in was not started in this browser. Sign in again.")
    person = await _provider(request).finish(bearer.credentials, body.state, body.code)
    key, cookie = auth.new_login()
    await database.write_async(identities.sign_in, person, cookie, _life(request))
    auth.set_login_cookie(request, response, cookie)
    return {"key": key}


def _provider(request: Request) -> "Provider":
    provider: Provider | None = request.app.state.provider
    if provider is None:
        raise NotFound("this service has no identity provider")
    return provider


def _life(request: Request) -> timedelta:
    return timedelta(days=request.app.state.settings.login_days)


# The two calls of `ttbench login`, which has no token yet.


class _Asker(BaseModel):
    host: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,64}$")]


@router.post("/login/requests", status_code=201, dependencies=_STRANGERS)
def add_login_request(body: _Asker, request: Request, database: Store) -> LoginRequest:
    home = request.app.state.settings.public_url
    approve_url = home and home.rstrip("/") + "/approve"
    with database.write() as session:
        return login_requests.add(session, body.host, auth.address_of(request), approve_url)


@router.post("/login/requests/token", dependencies=_STRANGERS)
def claim_login_token(request: Request, bearer: Bearer, database: Store) -> IssuedToken | None:
    """Null until the request is approved."""
    if bearer is None:
        raise Unauthorized("send the request's secret as `Authorization: Bearer SECRET`")
    with database.read() as session:
        if login_requests.is_waiting(session, bearer.credentials):
            return None
    with database.write() as session:
        return login_requests.claim(session, bearer.credentials, _life(request))
