"""The form that submits a suite."""

import json
from functools import cache
from typing import Any

from ttbench.spatter.suites import list_suites
from ttbench.submission.body import MAX_BODY_BYTES
from ttbench_api.dashboard.filters import Parameters
from ttbench_store.database import Database
from ttbench_store.devices import service as devices


def show(database: Database, _parameters: Parameters) -> dict[str, Any]:
    with database.read() as session:
        runners = [device for device in devices.all_devices(session) if device.fidelity != "mock"]
    runners.sort(key=lambda device: device.name)
    return {"devices": runners, "suites": _suites(), "max_bytes": MAX_BODY_BYTES}


@cache
def _suites() -> list[tuple[str, str, str]]:
    """Each one's name, description, and text with a case to a line."""
    return [(each.name, each.description, _as_text(each.cases)) for each in list_suites()]


def _as_text(cases: list[dict[str, Any]]) -> str:
    return "[\n" + ",\n".join(f"  {json.dumps(case)}" for case in cases) + "\n]"
