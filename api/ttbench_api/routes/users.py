"""Users, their tokens and ways to log in, and the record of what admins did."""

from fastapi import APIRouter

from ttbench.errors import Forbidden
from ttbench.models.common import Page, Text
from ttbench.models.logins import ApprovedLogin, Identity, Invitation, LoginApproval, LoginLink
from ttbench.models.users import AuditEntry, IssuedToken, Lifetime, NewUser, Token, User, UserChange
from ttbench_api.auth import Admin, Bearer, Caller, CallersToken
from ttbench_api.dependencies import Cursor, Limit, RowId, Store
from ttbench_store.paging import slice_page
from ttbench_store.users import audit, disabling, identities, login_requests, logins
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
def add_user(
    body: NewUser, admin: Admin, database: Store, expires_in_s: Lifetime | None = None
) -> IssuedToken:
    with database.write() as session:
        return users.add(session, body, admin.name, expires_in_s)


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
def add_token(
    name: Text,
    caller: Caller,
    made_with: CallersToken,
    database: Store,
    rotate: bool = False,
    expires_in_s: Lifetime | None = None,
) -> IssuedToken:
    """With `rotate`, the user's other tokens stop working. Unless the caller is an admin, the new
    token expires no later than their own."""
    users.require_owner(caller, name, "issue this token")
    with database.write() as session:
        return users.issue_token(
            session,
            name,
            caller.name,
            rotate=rotate,
            expires_in_s=expires_in_s,
            made_with=made_with,
        )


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


# Who signs in as whom, through the identity provider.


@router.get("/identities")
def list_identities(
    _admin: Admin, database: Store, limit: Limit = 1000, cursor: Cursor = None
) -> Page[Identity]:
    with database.read() as session:
        items, following = slice_page(identities.everyone(session), limit, cursor)
    return Page(items=items, next=following)


@router.put("/users/{name}/identity")
def invite_user(name: Text, body: Invitation, admin: Admin, database: Store) -> Identity:
    """Say who may sign in as this user, in place of whoever could. The user is added if need be."""
    with database.write() as session:
        return identities.invite(session, name, body, admin.name)


@router.delete("/users/{name}/identity", status_code=204)
def unlink_user(name: Text, admin: Admin, database: Store) -> None:
    """Let nobody sign in as this user, and log out whoever has. Their tokens go on working."""
    with database.write() as session:
        identities.unlink(session, name, admin.name)


# Logging in a browser from a command line, and a command line from a browser.


@router.post("/login-links", status_code=201)
def add_login_link(bearer: Bearer, database: Store) -> LoginLink:
    """Make a link that logs a browser in. The login ends when this token does."""
    if bearer is None:
        raise Forbidden("a link is made with a token, not with a login")
    with database.write() as session:
        code, expires_at = logins.issue_code(session, bearer.credentials)
    # Browsers do not send a fragment, so neither a proxy's log nor a link's preview gets the code.
    return LoginLink(path=f"/login#{code}", expires_at=expires_at)


@router.post("/login-approvals")
def approve_login(body: LoginApproval, token_id: CallersToken, database: Store) -> ApprovedLogin:
    """Give a token of the caller's to the `ttbench login` that shows this code."""
    with database.write() as session:
        return login_requests.approve(session, body.code, token_id)
