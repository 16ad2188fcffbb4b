"""Where the `user` commands act: on the API, or on the database of the host they run on."""

from contextlib import AbstractContextManager, closing
from typing import TYPE_CHECKING

from ttbench.client import Client, saved
from ttbench.settings import Settings

if TYPE_CHECKING:
    from ttbench_cli.local_accounts import LocalAccounts


def accounts() -> AbstractContextManager["Client | LocalAccounts"]:
    """The database comes first where it is named: the first admin has no token to call with."""
    settings = Settings()
    if (settings.url or saved.default_url(settings)) and not settings.database_url:
        return Client()
    from ttbench_cli.local_accounts import LocalAccounts

    return closing(LocalAccounts(settings))
