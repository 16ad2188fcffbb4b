"""A worker's settings, read from `TTBENCH_*` variables."""

from pathlib import Path
from typing import Annotated

from pydantic import ByteSize, Field, NonNegativeFloat, PositiveFloat

from ttbench.settings import Settings
from ttbench_worker.executor.supervisor import SupervisorOptions


class WorkerSettings(Settings):
    lease_s: PositiveFloat = 30
    poll_s: PositiveFloat = 1  # how often to look for work with no wake-up
    time_slice_s: NonNegativeFloat = 60
    stop_grace_s: NonNegativeFloat = 30  # how long a case may go on after SIGTERM
    idle_close_s: NonNegativeFloat | None = None
    idle_exit_s: NonNegativeFloat | None = None
    require_open: bool = False  # end, rather than wait or quarantine, if the device does not open
    open_timeout_s: PositiveFloat = SupervisorOptions.open_timeout_s
    stop_waits_s: tuple[NonNegativeFloat, NonNegativeFloat] | None = None
    max_memory: Annotated[ByteSize, Field(ge=2**20)] | None = None  # an executor's, such as 8GiB
    reset_command: str | None = None
    runtimes: dict[str, str] = {}  # noqa: RUF012 - Pydantic copies defaults
    # Users' own code.
    commands: bool = False
    sandbox: bool = True
    sandbox_user: str = "nobody"  # the account that it runs as, if the worker is root
    mounts: list[Path] = []  # noqa: RUF012
    index_url: str | None = Field(default=None, repr=False)  # by default pip's own
    max_processes: Annotated[int, Field(ge=16, le=2**20)] | None = None
    max_disk: Annotated[ByteSize, Field(ge=2**20)] = ByteSize(20 * 2**30)  # for one job
    cache_bytes: ByteSize = ByteSize(20 * 2**30)  # for each user

    @property
    def supervisor_options(self) -> SupervisorOptions:
        return SupervisorOptions(
            runtimes=self.runtimes,
            open_timeout_s=self.open_timeout_s,
            stop_waits_s=self.stop_waits_s,
            max_memory_bytes=self.max_memory,
            reset_command=self.reset_command,
        )
