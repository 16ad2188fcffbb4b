"""Links that log in to the dashboard."""

from fastapi import APIRouter

from ttbench.errors import Forbidden
from ttbench.models.logins import LoginLink
from ttbench_api.auth import Bearer
from ttbench_api.dependencies import Store
from ttbench_store.users import logins

router = APIRouter(tags=["users"])


@router.post("/login-links", status_code=201)
def add_login_link(bearer: Bearer, database: Store) -> LoginLink:
    """Make a link that logs a browser in. The login ends if this token is revoked."""
    if bearer is None:
        raise Forbidden("a link is made with a token, not with a login")
    with database.write() as session:
        code, expires_at = logins.issue_code(session, bearer.credentials)
    # Browsers do not send a fragment, so neither a proxy's log nor a link's preview gets the code.
    return LoginLink(path=f"/login#{code}", expires_at=expires_at)
