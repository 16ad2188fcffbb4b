"""What routes ask for by type."""

from typing import Annotated

from fastapi import Depends, Path, Query, Request

from ttbench_api.intake import Intake
from ttbench_api.notifications.sender import Sender
from ttbench_api.waker import Waker
from ttbench_api.watcher import Watcher
from ttbench_store.database import Database


def _from_state(name: str) -> object:
    async def provide(request: Request) -> object:
        return getattr(request.app.state, name)

    return Depends(provide)


Store = Annotated[Database, _from_state("database")]
BodyIntake = Annotated[Intake, _from_state("intake")]
JobWaker = Annotated[Waker, _from_state("waker")]
JobWatcher = Annotated[Watcher, _from_state("watcher")]
WebhookSender = Annotated[Sender, _from_state("sender")]

RowId = Annotated[int, Path(ge=0, lt=2**63)]
Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str | None, Query(max_length=256)]
