"""The API's settings, read from `TTBENCH_*` variables."""

from urllib.parse import urlsplit

from pydantic import ByteSize, Field, PositiveFloat, model_validator

from ttbench.errors import InvalidInput
from ttbench.settings import Settings


class ApiSettings(Settings):
    # Each user's requests, in each API process.
    request_rate: PositiveFloat = 100
    request_burst: PositiveFloat = 200
    log_retention_days: float = Field(default=90, gt=0, le=36_500)
    file_retention_days: int = Field(default=30, ge=1, le=36_500)  # since their last use
    max_timeout_s: float = Field(default=3600, gt=0, le=7 * 86_400)  # for one case
    quota_bytes: ByteSize = ByteSize(8 * 2**30)  # for each user who is no admin
    reader_memory_bytes: ByteSize = Field(default=ByteSize(600 * 2**20), ge=64 * 2**20)
    public_url: str | None = Field(default=None, pattern=r"^https?://[^\s?#|<>]+$")  # for links
    trusted_proxies: str | None = None  # whose X-Forwarded headers count; else the loopback's
    metrics_token: str | None = Field(default=None, repr=False)
    webhook_hosts: str = ""
    webhook_proxy: str | None = Field(default=None, pattern=r"^https?://\S+$", repr=False)
    require_leases: bool = False  # so only admins may reserve a device, ahead of the queue
    lease_silence_s: float = Field(default=60, ge=1, le=3600)
    max_reservation_s: float = Field(default=8 * 3600, gt=0, le=365 * 86_400)
    login_days: float = Field(default=30, gt=0, le=365)  # of a sign-in, and of `ttbench login`
    oidc_issuer: str | None = Field(default=None, pattern=r"^https?://[\w.:-]+(/[^\s?#]*)?$")
    oidc_client_id: str | None = None
    oidc_client_secret: str | None = Field(default=None, repr=False)
    oidc_scopes: str = "openid profile email"
    # Who gets an account without an invitation. Both are lists, with commas.
    oidc_domains: str = ""
    oidc_groups: str = ""

    @model_validator(mode="after")
    def _whole_provider(self) -> "ApiSettings":
        if self.oidc_issuer is None:
            return self
        issuer = urlsplit(self.oidc_issuer)
        if issuer.scheme != "https" and issuer.hostname not in ("localhost", "127.0.0.1"):
            raise InvalidInput("it must start with https://", field="TTBENCH_OIDC_ISSUER")
        for name in ("oidc_client_id", "public_url"):
            if not getattr(self, name):
                raise InvalidInput("TTBENCH_OIDC_ISSUER needs it", field=f"TTBENCH_{name.upper()}")
        return self
