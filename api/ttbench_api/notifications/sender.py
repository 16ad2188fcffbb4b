"""The loop in each API that sends what is due in the outbox."""

import asyncio
import logging
import ssl
import time
from contextlib import suppress
from functools import cached_property

import anyio
import httpx

from ttbench import __version__
from ttbench.errors import InvalidInput, Unavailable
from ttbench_api.notifications import messages
from ttbench_api.notifications.hosts import SETTING, AllowedHosts
from ttbench_api.settings import ApiSettings
from ttbench_store.database import Database
from ttbench_store.notifications import outbox
from ttbench_store.notifications.outbox import Claim, Outcome

log = logging.getLogger(__name__)

REPLY_TIMEOUT_S = 15
_POLL_S = 1
_PRUNE_S = 600
_MAX_AT_ONCE = 200
_HEADERS = {"Content-Type": "application/json", "User-Agent": f"ttbench/{__version__}"}


class Sender:
    def __init__(self, database: Database, settings: ApiSettings) -> None:
        self.hosts = AllowedHosts(settings.webhook_hosts)
        self._database, self._settings = database, settings
        self._sending: set[asyncio.Task[None]] = set()
        self._woken = asyncio.Event()

    def wake(self) -> None:
        """Look at the outbox now. Call it in the event loop."""
        self._woken.set()

    async def run(self) -> None:
        prune_at = time.monotonic() + _PRUNE_S / 10
        try:
            while True:
                with anyio.move_on_after(_POLL_S):
                    await self._woken.wait()
                self._woken.clear()
                try:
                    await self._start_due()
                    if time.monotonic() > prune_at:
                        prune_at = time.monotonic() + _PRUNE_S
                        await self._database.write_async(outbox.prune)
                except Unavailable as error:
                    log.debug("%s", error)  # upkeep reports an outage
                except Exception:
                    log.exception("could not read the outbox")
        finally:
            for task in self._sending:
                task.cancel()

    async def _start_due(self) -> None:
        room = _MAX_AT_ONCE - len(self._sending)
        if room and await self._database.read_async(outbox.any_due):
            for claim in await self._database.write_async(outbox.claim, room):
                task = asyncio.create_task(self._deliver(claim))
                self._sending.add(task)
                task.add_done_callback(self._sending.discard)

    async def _deliver(self, claim: Claim) -> None:
        outcome = await self._attempt(claim)
        if outcome.error:
            log.info("webhook %d: %s", claim.delivery.webhook_id, outcome.error)
        with suppress(Unavailable):  # then the lease runs out, and the message is sent again
            await self._database.write_async(outbox.record, claim, outcome)
            self.wake()

    async def _attempt(self, claim: Claim) -> Outcome:
        """Errors are put in our own words, as a library's may quote the URL or the reply."""
        try:
            with anyio.fail_after(REPLY_TIMEOUT_S):
                return _outcome_of(await self._post(claim))
        except InvalidInput:
            return Outcome(error=f"its host is no longer in {SETTING}")
        except TimeoutError:
            return Outcome(error=f"no answer came within {REPLY_TIMEOUT_S} s")
        except httpx.ConnectError as error:
            untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            return Outcome(
                error="its certificate is not trusted" if untrusted else "cannot connect"
            )
        except httpx.ProxyError:
            return Outcome(error="the proxy refused to connect")
        except Exception as error:
            return Outcome(error=f"the exchange broke off ({type(error).__name__})")

    async def _post(self, claim: Claim) -> httpx.Response:
        """Unlike a client, a bare transport follows no redirect, keeps no cookie and logs no URL.
        It bounds the size of the reply's headers, and the reply's body is never read."""
        url = self.hosts.check(claim.url)
        content = messages.body(claim.delivery, claim.format, self._settings.public_url)
        signed = messages.signed_headers(
            claim.delivery.message_id, content, claim.secret, time.time()
        )
        request = httpx.Request("POST", url, content=content, headers=_HEADERS | signed)
        proxy = self._settings.webhook_proxy
        async with httpx.AsyncHTTPTransport(verify=self._tls, proxy=proxy) as transport:
            response = await transport.handle_async_request(request)
            await response.aclose()
        return response

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()


def _outcome_of(response: httpx.Response) -> Outcome:
    status = response.status_code
    if response.is_success:
        return Outcome(status=status)
    error = f"the receiver answered {status}"
    if response.is_redirect:
        error += ", and redirects are not followed"
    asked = response.headers.get("retry-after", "")
    return Outcome(
        status=status, error=error, retry_after_s=float(asked) if asked.isdecimal() else 0
    )
