"""The hosts that webhooks may reach. URLs are read by httpx, which also sends to them."""

import ipaddress
import re
from contextlib import suppress

import httpx

from ttbench.errors import InvalidInput

SETTING = "TTBENCH_WEBHOOK_HOSTS"
_ENTRY = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(?::([0-9]{1,5}))?")
_USUAL_PORTS = {"http": 80, "https": 443}


class AllowedHosts:
    """A host that is listed with no port is reached only on its scheme's usual one.

    Names are compared without letter case, and otherwise as they are. So `ci.` is not `ci`, which
    a resolver may complete to another machine's name.
    """

    def __init__(self, listed: str) -> None:
        self.entries = listed.replace(",", " ").split()
        self._allowed = set(map(_read_entry, self.entries))

    def check(self, text: str) -> httpx.URL:
        """The URL to send to. No error quotes more of it than its origin."""
        try:
            url = httpx.URL(text)
            host, _ = _host(url), url.host  # the second decodes an international name
        except (httpx.InvalidURL, ValueError):
            raise InvalidInput("the URL is malformed", field="url") from None
        if url.scheme not in _USUAL_PORTS or not host:
            raise InvalidInput("give a URL that starts with https:// or http://", field="url")
        if url.userinfo:
            raise InvalidInput("the URL cannot hold a user or a password", field="url")
        usual = _USUAL_PORTS[url.scheme]
        port = usual if url.port is None else url.port
        if (host, port) in self._allowed or (port == usual and (host, None) in self._allowed):
            return url
        listed = ", ".join(self.entries) or "none"
        refusal = f"{origin(url)} is not among the hosts that this service may reach ({listed})"
        raise InvalidInput(f"{refusal}. An operator can add it to {SETTING}", field="url")


def origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


def _read_entry(entry: str) -> tuple[str, int | None]:
    if found := _ENTRY.fullmatch(entry):
        port = int(found[2]) if found[2] else None
        with suppress(httpx.InvalidURL, ValueError):
            if port is None or 0 < port < 2**16:
                return _host(httpx.URL(f"http://{found[1]}")), port
    raise InvalidInput(f"write {entry!r} as HOST, HOST:PORT or [IPV6]:PORT", field=SETTING)


def _host(url: httpx.URL) -> str:
    host = url.raw_host.decode("ascii")
    return str(ipaddress.IPv6Address(host)) if ":" in host else host.lower()
