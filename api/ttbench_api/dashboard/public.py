"""Logging in and out, and the pages that need no login."""

from fastapi import APIRouter, Depends, Request, Response

from ttbench.errors import Unauthorized
from ttbench_api import auth
from ttbench_api.auth import Bearer, authenticate
from ttbench_api.dashboard.rendering import render
from ttbench_api.dependencies import Store
from ttbench_store.users import logins

router = APIRouter()


@router.get("/docs")
def api_docs(request: Request) -> Response:
    return render(request, "docs.html")


@router.get("/login")
def login_page(request: Request) -> Response:
    return render(request, "login.html")


@router.post("/login")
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
