"""The real API, in a thread of the test's own process, with no workers."""

from threading import Thread

import httpx

from ttbench import Client
from ttbench.models.users import NewUser
from ttbench_api.serve import make_server
from ttbench_api.settings import ApiSettings
from ttbench_cli.supervisor import listen
from ttbench_store.users import service as users


class Service:
    def __init__(self, database, database_url, folder, **settings):
        self.database = database
        self._listener = listen("127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        settings = {"request_burst": 10**6, **settings}
        if "oidc_issuer" in settings:
            settings.setdefault("public_url", self.url)
        self.server = make_server(ApiSettings(database_url=database_url, data=folder, **settings))
        self.app = self.server.config.app
        self.token = self.add_user("admin", admin=True)
        self.client = Client(self.url, self.token)
        self.http = self.http_as(self.token)
        self._thread = Thread(target=self.server.run, args=([self._listener],), daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.client.close()
        self.http.close()
        self.server.should_exit = True
        self._thread.join()

    def add_user(self, name, **settings):
        """Returns the user's token."""
        with self.database.write() as session:
            return users.add(session, NewUser(name=name, **settings), "a test").token

    def http_as(self, token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=120)
