"""The tokens that `ttbench login` has saved. Each is only ever sent to its own service."""

import os
import tempfile
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from ttbench.client.http import running_url
from ttbench.errors import InvalidInput
from ttbench.models.users import IssuedToken
from ttbench.settings import Settings


class SavedLogins(BaseModel):
    current: str | None = None  # the service of the latest login
    tokens: dict[str, IssuedToken] = Field(default={}, repr=False)


def address_of(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1")


def file_of(settings: Settings) -> Path:
    return settings.data / "logins.json"


def read(settings: Settings) -> SavedLogins:
    try:
        return SavedLogins.model_validate_json(file_of(settings).read_bytes())
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return SavedLogins()
    except ValidationError:
        advice = "delete it, and run `ttbench login` again"
        raise InvalidInput(f"{file_of(settings)} is damaged: {advice}") from None


def write(settings: Settings, logins: SavedLogins) -> None:
    """Replace the file whole, with one that only its owner can read."""
    settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=settings.data, prefix="logins.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(logins.model_dump_json(indent=2).encode())
        Path(name).replace(file_of(settings))
    finally:
        Path(name).unlink(missing_ok=True)


def default_url(settings: Settings) -> str | None:
    """The service of the latest login, unless the environment or a `ttbench up` names another."""
    if settings.url or settings.token or settings.database_url or running_url(settings):
        return None
    return read(settings).current


def token_for(settings: Settings, url: str) -> str | None:
    saved = read(settings).tokens.get(address_of(url))
    return saved.token if saved else None
