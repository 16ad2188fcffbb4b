"""Settings that every command shares, read from `TTBENCH_*` variables."""

import socket
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from ttbench.errors import InvalidInput


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TTBENCH_", env_ignore_empty=True)

    url: str | None = None
    token: str | None = Field(default=None, repr=False)
    database_url: str | None = Field(default=None, repr=False)
    broker_url: str | None = Field(default=None, repr=False)
    data: Path = Field(default=Path("~/.local/share/ttbench"), validate_default=True)
    host_name: str = Field(default_factory=socket.gethostname)
    log_format: Literal["json", "text"] | None = None  # by default text on a terminal, else JSON
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            complaint = error.errors()[0]
            name = f"TTBENCH_{complaint['loc'][0]}".upper()
            raise InvalidInput(complaint["msg"], field=name) from None
        except SettingsError as error:
            raise InvalidInput(f"a TTBENCH_ variable is not valid JSON: {error}") from None

    @field_validator("data")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().resolve()

    @property
    def database(self) -> str:
        """The configured database, or else the embedded one."""
        return self.database_url or f"sqlite:///{self.database_file}"

    @property
    def broker(self) -> str:
        """The configured broker, or else the embedded one."""
        return self.broker_url or f"sqla+sqlite:///{self.data / 'broker.db'}"

    @property
    def database_file(self) -> Path:
        return self.data / "ttbench.db"

    @property
    def token_file(self) -> Path:
        return self.data / "token"

    @property
    def url_file(self) -> Path:
        """Where a running `ttbench up` gives its address."""
        return self.data / "url"

    def read_token(self) -> str:
        """The embedded admin's token, or nothing."""
        return self.token_file.read_text().strip() if self.token_file.exists() else ""

    def write_token(self, token: str) -> None:
        self.token_file.unlink(missing_ok=True)
        self.token_file.touch(mode=0o600)
        self.token_file.write_text(token + "\n")
