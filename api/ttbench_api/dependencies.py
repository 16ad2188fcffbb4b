"""What routes ask for by type."""

from typing import Annotated

from fastapi import Depends, Request

from ttbench_store.database import Database


async def _database(request: Request) -> Database:
    database: Database = request.app.state.database
    return database


Store = Annotated[Database, Depends(_database)]
