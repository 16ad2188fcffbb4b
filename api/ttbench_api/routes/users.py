"""Users, their tokens and login links, and the record of what admins did."""

from fastapi import APIRouter

from ttbench.errors import Forbidden
from ttbench.models.common import Page, Text
from ttbench.models.logins import LoginLink
from ttbench.models.users import AuditEntry, IssuedToken, NewUser, Token, User, UserChange
from ttbench_api.auth import Admin, Bearer, Caller
from ttbench_api.dependencies import Cursor, Limit, RowId, Store
from ttbench_store.paging import slice_page
from ttbench_store.users import audit, disabling, logins
from ttbench_store.users import service as users

router = APIRouter(tags=["users"])


@router.get("/me")
def get_me(caller: Caller, database: Store) -> User:
    with database.read() as session:
        return users.get(session, caller.name)


@router.get("/users")
def list_users(database: Store, limit: Limit = 1000, cursor: Cursor = None) -> Page[User]:
    with database.read() as session:
        items, following = slice_page(users.everyone(session), limit, cursor)
    return Page(items=items, next=following)


@router.post("/users", status_code=201)
def add_user(body: NewUser, admin: Admin, database: Store) -> IssuedToken:
    with database.write() as session:
        return users.add(session, body, admin.name)


@router.patch("/users/{name}")
def change_user(name: Text, body: UserChange, admin: Admin, database: Store) -> User:
    with database.write() as session:
        return users.change(session, name, body, admin.name)


@router.post("/users/{name}/disable")
def disable_user(name: Text, admin: Admin, database: Store) -> User:
    """Cancel their jobs, end their reservations, and refuse their tokens and logins."""
    with database.write() as session:
        return disabling.disable(session, name, admin.name)


@router.post("/users/{name}/enable")
def enable_user(name: Text, admin: Admin, database: Store) -> User:
    with database.write() as session:
        return disabling.enable(session, name, admin.name)


@router.get("/users/{name}/tokens")
def list_tokens(
    name: Text, caller: Caller, database: Store, limit: Limit = 1000, cursor: Cursor = None
) -> Page[Token]:
    users.require_owner(caller, name, "list these tokens")
    with database.read() as session:
        items, following = slice_page(users.tokens(session, name), limit, cursor)
    return Page(items=items, next=following)


@router.post("/users/{name}/tokens", status_code=201)
def add_token(name: Text, caller: Caller, database: Store, rotate: bool = False) -> IssuedToken:
    """With `rotate`, the user's other tokens stop working."""
    users.require_owner(caller, name, "issue this token")
    with database.write() as session:
        return users.issue_token(session, name, caller.name, rotate=rotate)


@router.delete("/users/{name}/tokens", status_code=204)
def revoke_tokens(name: Text, caller: Caller, database: Store) -> None:
    users.require_owner(caller, name, "revoke these tokens")
    with database.write() as session:
        users.revoke_tokens(session, name, caller.name)


@router.delete("/users/{name}/tokens/{id}", status_code=204)
def revoke_token(name: Text, id: RowId, caller: Caller, database: Store) -> None:
    users.require_owner(caller, name, "revoke this token")
    with database.write() as session:
        users.revoke_tokens(session, name, caller.name, id)


@router.get("/audit")
def list_audit(
    _admin: Admin, database: Store, limit: Limit = 50, cursor: Cursor = None
) -> Page[AuditEntry]:
    with database.read() as session:
        return audit.page(session, limit, cursor)


# Links that log in to the dashboard.


@router.post("/login-links", status_code=201)
def add_login_link(bearer: Bearer, database: Store) -> LoginLink:
    """Make a link that logs a browser in. The login ends if this token is revoked."""
    if bearer is None:
        raise Forbidden("a link is made with a token, not with a login")
    with database.write() as session:
        code, expires_at = logins.issue_code(session, bearer.credentials)
    # Browsers do not send a fragment, so neither a proxy's log nor a link's preview gets the code.
    return LoginLink(path=f"/login#{code}", expires_at=expires_at)
