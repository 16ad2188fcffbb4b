"""The API's settings, read from `TTBENCH_*` variables."""

from pydantic import ByteSize, Field, PositiveFloat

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
    max_reservation_s: float = Field(default=8 * 3600, gt=0, le=365 * 86_400)
