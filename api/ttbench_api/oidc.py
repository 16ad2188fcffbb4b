"""Asking an OpenID Connect provider who someone is: the code flow, with PKCE.

The service stores nothing while the person is away at the provider. Their browser keeps one secret
in the dashboard's own storage, and the state, the nonce and the PKCE verifier are all digests of
it. A cookie would not do, as a server on another port of this host could plant one.
"""

import hashlib
import logging
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from joserfc.errors import JoseError

from ttbench.errors import Unauthorized, Unavailable
from ttbench.text import printable
from ttbench_api.settings import ApiSettings
from ttbench_store.users.identities import Person

log = logging.getLogger(__name__)

_TIMEOUT_S = 10
_CLOCK_SKEW_S = 60


class Provider:
    """It is first contacted when someone signs in, so tokens work while it is down."""

    def __init__(self, settings: ApiSettings) -> None:
        assert settings.oidc_issuer and settings.public_url
        self._issuer = settings.oidc_issuer.rstrip("/")
        self._callback = settings.public_url.rstrip("/") + "/login/callback"
        self._domains = {domain.lower() for domain in _listed(settings.oidc_domains)}
        self._groups = set(_listed(settings.oidc_groups))
        self._client: Any = OAuth().register(
            "provider",
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret,
            server_metadata_url=f"{self._issuer}/.well-known/openid-configuration",
            client_kwargs={
                "scope": " ".join(dict.fromkeys(["openid", *settings.oidc_scopes.split()])),
                "code_challenge_method": "S256",
                "timeout": _TIMEOUT_S,
            },
        )

    async def begin(self) -> tuple[str, str]:
        """The browser's secret, and the provider's page to send it to."""
        secret = secrets.token_urlsafe(32)
        derived = {name: _derive(secret, name) for name in ("state", "nonce", "code_verifier")}
        with self._explaining():
            await self._metadata()
            found = await self._client.create_authorization_url(self._callback, **derived)
        return secret, found["url"]

    async def finish(self, secret: str, state: str, code: str) -> Person:
        if not secrets.compare_digest(state.encode(), _derive(secret, "state").encode()):
            raise Unauthorized("This sign-in was not started in this browser. Sign in again.")
        with self._explaining():
            metadata = await self._metadata()
            token = await self._client.fetch_access_token(
                self._callback, code=code, code_verifier=_derive(secret, "code_verifier")
            )
            if "id_token" not in token:
                raise Unauthorized("The provider sent no ID token.")
            claims = token["userinfo"] = await self._client.parse_id_token(
                token,
                nonce=_derive(secret, "nonce"),
                claims_options={
                    "iss": {"essential": True, "value": metadata["issuer"]},
                    "aud": {"essential": True, "value": self._client.client_id},
                },
                leeway=_CLOCK_SKEW_S,
            )
            sources = [claims]
            # Some providers keep these out of the ID token.
            is_whole = "email_verified" in claims and ("groups" in claims or not self._groups)
            if not is_whole and metadata.get("userinfo_endpoint"):
                sources.append(await self._client.userinfo(token=token))
        return self._person(sources)

    async def _metadata(self) -> Mapping[str, Any]:
        metadata: Mapping[str, Any] = await self._client.load_server_metadata()
        if str(metadata.get("issuer")).rstrip("/") != self._issuer:
            raise ValueError(f"it calls itself {metadata.get('issuer')}")
        return metadata

    def _person(self, sources: Sequence[Mapping[str, Any]]) -> Person:
        subject = sources[0]["sub"]
        is_plain = isinstance(subject, str) and 0 < len(subject) < 256 and subject.isprintable()
        if not is_plain or any(source.get("sub") != subject for source in sources):
            raise Unauthorized("The provider did not say who you are.")
        email = next(filter(None, map(_verified_email, sources)), None)
        claims = {name: value for source in reversed(sources) for name, value in source.items()}
        groups = claims.get("groups")
        groups = groups if isinstance(groups, list) else [groups]
        in_domain = email is not None and email.rpartition("@")[2] in self._domains
        in_group = any(group in groups for group in self._groups)
        return Person(
            issuer=self._issuer,
            subject=subject,
            email=email,
            name=str(claims.get("preferred_username") or email or "").partition("@")[0],
            may_join=in_domain or in_group or "*" in self._domains,
        )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (AuthlibBaseError, JoseError) as error:
            reason = printable(str(error).rstrip(": "))[:300]
            log.warning("a sign-in was refused: %s", reason)
            raise Unauthorized(f"The sign-in was refused ({reason}). Sign in again.") from None
        # The rest come from a reply that is not what the standard describes.
        except (httpx2.HTTPError, KeyError, RuntimeError, TypeError, ValueError) as error:
            log.warning("the identity provider %s failed: %r", self._issuer, error)
            raise Unavailable(
                "The identity provider is not answering as it should. The API's log says more."
            ) from None


def _derive(secret: str, purpose: str) -> str:
    return hashlib.sha256(f"{purpose} {secret}".encode()).hexdigest()


def _verified_email(claims: Mapping[str, Any]) -> str | None:
    """Only ASCII, as lowering the case of other letters can turn one address into another."""
    email = claims.get("email")
    if claims.get("email_verified") not in (True, "true") or not isinstance(email, str):
        return None
    return email.lower() if "@" in email and email.isascii() and email.isprintable() else None


def _listed(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]
