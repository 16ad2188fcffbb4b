"""Calls about logging in to the dashboard."""

from ttbench.client.http import Connection
from ttbench.models.logins import LoginLink


class LoginCalls(Connection):
    def login_link(self) -> str:
        """A URL that logs a browser in as this user: once, and within 15 minutes."""
        reply = self._request("POST", "/login-links")
        return self.url + LoginLink.model_validate_json(reply.content).path
