"""Who is calling."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from ttbench.errors import Forbidden, Unauthorized
from ttbench.models.users import User
from ttbench_api import cookies
from ttbench_api.dependencies import Store
from ttbench_api.transactions import ask
from ttbench_store.users import logins
from ttbench_store.users import service as users

# A request that waits or streams stands in for many that poll, so it counts for less.
_WAITING_COST = 0.2
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def authenticate(request: Request, database: Store, bearer: Bearer) -> User:
    if bearer is not None:
        user = await ask(database, users.authenticate, bearer.credentials)
        refusal = "the token is unknown or revoked, or its user is disabled"
    else:
        held = cookies.presented(request)
        user = await ask(database, logins.authenticate, held) if held else None
        refusal = "send `Authorization: Bearer TOKEN`; the CLI reads TTBENCH_TOKEN"
    if user is None:
        raise Unauthorized(refusal)
    request.app.state.rate_limit.take(user.name, _WAITING_COST if _waits(request) else 1)
    return user


Caller = Annotated[User, Depends(authenticate)]


async def _require_admin(caller: Caller) -> User:
    if not caller.admin:
        raise Forbidden("only an admin may do this")
    return caller


Admin = Annotated[User, Depends(_require_admin)]


def _waits(request: Request) -> bool:
    route = request.scope["route"].name
    return route == "job_events" or (route == "get_job" and "wait" in request.query_params)
