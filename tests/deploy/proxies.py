"""A plugin for pytest that puts every stack behind nginx with TLS, and gives it PostgreSQL through
PgBouncer and Redis with TLS. `make test-deploy` runs the acceptance tests with it."""

import os
import ssl
from functools import partialmethod
from pathlib import Path
from tempfile import NamedTemporaryFile

import pytest
from playwright.sync_api import Browser

from tests.support.deployment import checker
from tests.support.servers import Nginx, PgBouncer, Redis, make_certificate
from tests.support.stack import Stack


class Proxies:
    def __init__(self, postgres, folder):
        self.postgres = postgres
        self.certificate, self.key = make_certificate(folder)

    def servers_for(self, stack):
        """The settings that lead to them. A stack keeps the servers that it names, and one that
        asks for SQLite gets none."""
        if not stack.settings.get("database_url", "postgresql").startswith("postgresql"):
            return {}
        start = stack.servers.enter_context
        database = stack.settings.get("database_url") or self.postgres.new_database()
        return {
            "database_url": start(PgBouncer(database)).url,
            "broker_url": stack.settings.get("broker_url") or start(Redis()).url,
        }

    def in_front_of(self, stack, api_url):
        return stack.servers.enter_context(Nginx(api_url, self.certificate, self.key)).url


@pytest.fixture(scope="session", autouse=True)
def _behind_proxies(postgres, tmp_path_factory):
    checker("nginx")
    checker("pgbouncer")
    proxies = Proxies(postgres, tmp_path_factory.mktemp("proxies"))
    usual = ssl.get_default_verify_paths().cafile or os.devnull
    with NamedTemporaryFile(suffix=".pem") as file, pytest.MonkeyPatch.context() as patch:
        trusted = Path(file.name)
        trusted.write_text(Path(usual).read_text() + proxies.certificate.read_text())
        trusted.chmod(0o644)  # some stacks run as another user
        patch.setattr(Stack, "proxies", proxies)
        patch.setattr(Redis, "tls", True)
        for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE"):
            patch.setenv(name, str(trusted))
        trusting = partialmethod(Browser.new_context, ignore_https_errors=True)
        patch.setattr(Browser, "new_context", trusting)
        yield
