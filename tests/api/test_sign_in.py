"""Who gets in through the identity provider, and as whom."""

from datetime import timedelta

import httpx
import pytest

from tests.support.oidc import Provider, authorize, finish
from tests.support.results import measurement, store
from tests.support.servers import free_port
from tests.support.service import Service
from ttbench.errors import Conflict, Forbidden, InvalidInput, NotFound
from ttbench_api.auth import KEY_HEADER
from ttbench_api.settings import ApiSettings
from ttbench_store.users import identities
from ttbench_store.users.identities import Person

sqlite_only = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def service(database, database_url, tmp_path, provider):
    settings = {**provider.settings, "oidc_domains": "Lab.example", "oidc_groups": "chips, other"}
    with Service(database, database_url, tmp_path, **settings) as service:
        yield service


@pytest.fixture
def browser(service):
    with httpx.Client(base_url=service.url, timeout=120) as http:
        yield http


@pytest.fixture
def sign_in(browser, provider):
    """Gives the user's name, or the refusal."""

    def sign_in(subject, **claims):
        provider.add(subject, **{"email_verified": True, **claims})
        browser.cookies.clear()
        reply = finish(browser, *authorize(browser, subject))
        assert bool(browser.cookies) == reply.is_success
        return browser.get("/v1/me").json()["name"] if reply.is_success else reply.json()["detail"]

    return sign_in


@sqlite_only
def test_only_the_listed_domains_and_groups_get_an_account(service, sign_in):
    assert sign_in("1", email="Ann@LAB.example") == "ann"
    assert sign_in("2", preferred_username="bob@corp", groups=["x", "chips"]) == "bob"
    for claims in (
        {"email": "eve@lab.example", "email_verified": False},
        {"email": "eve@lab.example", "email_verified": "false"},
        {"email": "eve@notlab.example"},
        {"email": "eve@lab.example@elsewhere.example"},
        {"email": "eve@elsewhere.example", "groups": "microchips"},
    ):
        assert sign_in("3", **claims).endswith("run: ttbench user invite NAME --subject=3"), claims
    users = {user.name: (user.admin, user.commands) for user in service.client.users()}
    assert users == {"admin": (True, False), "ann": (False, False), "bob": (False, False)}


def test_no_claim_leads_into_an_existing_account(service, sign_in):
    service.add_user("Carol")
    store(service.database, [measurement(user="left")])
    for name in ("admin", "ADMIN", "carol", "left"):
        assert "is taken" in sign_in("1", email="x@lab.example", preferred_username=name)
    for name in ("\N{CYRILLIC SMALL LETTER A}dmin", "\N{KELVIN SIGN}im", "a b", "x" * 65):
        assert "no name" in sign_in("1", email="x@lab.example", preferred_username=name)

    assert sign_in("2", email="ann@lab.example") == "ann"
    assert sign_in("2", email="married@elsewhere.example", preferred_username="admin") == "ann"
    assert "is taken" in sign_in("3", email="ann@lab.example"), "the address went to another"


def test_nobody_joins_as_the_user_that_the_embedded_stack_acts_as(database):
    person = Person(issuer="https://id", subject="1", email=None, name="Admin", may_join=True)
    with pytest.raises(Forbidden, match="is taken"), database.write() as session:
        identities.sign_in(session, person, "a cookie", timedelta(days=1))


def test_an_invitation_is_accepted_once_and_can_be_replaced(service, browser, sign_in):
    admin = service.client
    admin.invite_user("admin", email="Root@Elsewhere.example")
    assert "no account" in sign_in("1", email="root@elsewhere.example", email_verified=False)
    assert sign_in("2", email="root@elsewhere.example") == "admin"
    assert "no account" in sign_in("3", email="root@elsewhere.example")
    with pytest.raises(Conflict, match="already admin's"):
        admin.invite_user("guest", subject="2")

    assert admin.invite_user("guest", subject="3").issuer is None
    assert admin.tokens("guest") == []
    assert sign_in("3") == "guest"
    admin.invite_user("guest", subject="4")
    assert browser.get("/v1/me").status_code == 401
    assert ("no account" in sign_in("3"), sign_in("4")) == (True, "guest")
    admin.unlink_user("guest")
    assert browser.get("/v1/me").status_code == 401
    assert [(each.user, each.subject) for each in admin.identities()] == [("admin", "2")]

    with pytest.raises(NotFound):
        admin.unlink_user("guest")
    for name, who in [("a b", {"subject": "5"}), ("x", {}), ("x", {"email": "nobody"})]:
        with pytest.raises(InvalidInput):
            admin.invite_user(name, **who)


@sqlite_only
def test_the_same_subject_at_another_issuer_is_another_person(service, sign_in):
    assert sign_in("1", email="ann@lab.example") == "ann"
    settings = service.app.state.settings
    with Provider() as other:
        service.app.state.provider = type(service.app.state.provider)(
            settings.model_copy(update=other.settings)
        )
        assert "no account" in sign_in("1")


@sqlite_only
def test_a_reply_that_is_not_for_this_sign_in_is_refused(browser, provider, monkeypatch):
    def refusal(secret, callback):
        reply = finish(browser, secret, callback)
        assert reply.status_code == 401 and not browser.cookies
        return reply.json()["detail"]

    provider.add("1", email="ann@lab.example", email_verified=True)
    (secret, callback), (_, anothers) = authorize(browser, "1"), authorize(browser, "1")
    assert "not started in this browser" in refusal(secret, anothers)
    assert "PKCE" in refusal(secret, callback | {"code": anothers["code"]})
    assert "nonce" in refusal(*authorize(browser, "1", nonce="another"))
    assert finish(browser, secret, callback).is_success
    browser.cookies.clear()
    assert "invalid_grant" in refusal(secret, callback)

    for claim, value in {"aud": "another-client", "iss": "https://elsewhere.example"}.items():
        provider.add("2", email="bob@lab.example", email_verified=True, **{claim: value})
        assert claim in refusal(*authorize(browser, "2"))
    for edit, complaint in [
        (lambda sent: sent | {"id_token": sent["id_token"][:-9] + "A" * 9}, "signature"),
        (lambda sent: {key: sent[key] for key in sent if key != "id_token"}, "no ID token"),
    ]:
        monkeypatch.setattr(provider, "edit_tokens", edit)
        assert complaint in refusal(*authorize(browser, "1"))


def test_a_sign_in_is_listed_and_makes_nothing_that_outlasts_it(service, browser, provider):
    provider.add("1", email="ann@lab.example", email_verified=True)
    key = {KEY_HEADER: finish(browser, *authorize(browser, "1")).json()["key"]}
    (behind,) = service.client.tokens("ann")
    assert (behind.expires_at - behind.created_at).days == 30
    made = browser.post("/v1/users/ann/tokens", headers=key).json()
    assert made["expires_at"] == behind.model_dump(mode="json")["expires_at"]
    assert browser.post("/logout", headers=key).is_success
    assert [bool(token.revoked_at) for token in service.client.tokens("ann")] == [False, True]


@sqlite_only
def test_tokens_work_while_the_provider_is_down(database, database_url, tmp_path):
    down = {"oidc_issuer": f"http://127.0.0.1:{free_port()}", "oidc_client_id": "lab"}
    with Service(database, database_url, tmp_path, **down) as service:
        reply = httpx.post(f"{service.url}/login/oidc")
        assert reply.status_code == 503 and "identity provider" in reply.json()["detail"]
        assert service.client.me().admin


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"oidc_issuer": "http://id.example"}, "TTBENCH_OIDC_ISSUER"),
        ({"oidc_issuer": "id.example"}, "TTBENCH_OIDC_ISSUER"),
        ({"oidc_client_id": None}, "TTBENCH_OIDC_CLIENT_ID"),
        ({"public_url": None}, "TTBENCH_PUBLIC_URL"),
    ],
)
def test_a_provider_that_is_half_set_up_stops_the_start(change, field):
    whole = {"oidc_issuer": "https://id.example", "oidc_client_id": "a", "public_url": "http://b"}
    with pytest.raises(InvalidInput, match=field):
        ApiSettings(**whole | change)
