"""Profiles: the list, one of them, one of its ops, and two side by side."""

import json
from math import ceil
from typing import Any

from pydantic import BaseModel, Field

from ttbench.errors import InvalidInput
from ttbench.models.common import Id, Text
from ttbench.models.profiles import ProfileCompareQuery, ProfileQuery
from ttbench_api.dashboard.filters import Parameters, read
from ttbench_api.dashboard.plots import roofline
from ttbench_store.database import Database
from ttbench_store.results import profiles

_ROWS = 100


class _List(BaseModel):
    name: Text | None = None
    cursor: Text | None = None


class _Place(BaseModel):
    result_id: Id
    number: Id = 1
    page: int = Field(default=1, ge=1, le=10**6)

    @property
    def rows(self) -> dict[str, int]:
        return {"offset": (self.page - 1) * _ROWS, "limit": _ROWS}


def show_all(database: Database, parameters: Parameters) -> dict[str, Any]:
    wanted = read(_List, parameters)
    with database.read() as session:
        return {"listed": profiles.page(session, wanted.name, _ROWS, wanted.cursor)}


def show_one(database: Database, parameters: Parameters) -> dict[str, Any]:
    place = read(_Place, parameters)
    query = read(ProfileQuery, _without(parameters, "result_id", "page"), **place.rows)
    found = profiles.read(database, place.result_id, query)
    with database.read() as session:
        earlier = profiles.previous(session, found.result)
    return {
        "found": found,
        "earlier": earlier,
        "figure": roofline.figure(found),
        **_pages(place, found.matching),
    }


def show_op(database: Database, parameters: Parameters) -> dict[str, Any]:
    place = read(_Place, parameters)
    op = profiles.read_op(database, place.result_id, place.number)
    return {"result_id": place.result_id, "op": op, "job": op.job and json.dumps(op.job, indent=2)}


def show_two(database: Database, parameters: Parameters) -> dict[str, Any]:
    if not all(parameters.get(side, [""])[-1].isdecimal() for side in ("base", "head")):
        raise InvalidInput("Choose a base and a head in the list of profiles.")
    place = read(_Place, parameters, result_id=parameters["head"][-1])
    query = read(ProfileCompareQuery, _without(parameters, "head", "page"), **place.rows)
    found = profiles.compare(database, place.result_id, query)
    return {"found": found, **_pages(place, found.matching)}


def _without(parameters: Parameters, *names: str) -> Parameters:
    return {name: values for name, values in parameters.items() if name not in names}


def _pages(place: _Place, rows: int) -> dict[str, int]:
    return {"page": place.page, "pages": max(ceil(rows / _ROWS), 1)}
