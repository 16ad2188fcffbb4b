"""Turning an executor's outcome into a result."""

import time
from collections.abc import Mapping
from datetime import datetime, timezone
from functools import lru_cache
from math import prod
from typing import Any

from ttbench.command.kind import published
from ttbench.hardware import Description, dram_peak_share
from ttbench.kinds import Case
from ttbench.models.results import Measurement, ResultDevice, verification_of
from ttbench.text import printable
from ttbench_backend.protocol import Outcome
from ttbench_store.attempts import Claim
from ttbench_worker.commands.runners import CommandOutcome
from ttbench_worker.devices.host import host_facts, host_load

_DEVICE_KEYS = ("backend", "arch", "card", "mesh")


def measurement(
    claim: Claim,
    number: int,
    case: Case,
    outcome: Outcome,
    device: str,
    description: Description,
    sensors: Mapping[str, Any],
) -> Measurement:
    facts = {key: getattr(description, key) for key in _DEVICE_KEYS}
    return Measurement(
        job_id=claim.job_id,
        case=number,
        kind=claim.kind,
        name=case.name,
        labels=claim.labels,
        user=claim.user,
        created_at=datetime.now(timezone.utc),
        config=published(case.config) if claim.kind == "command" else case.config,
        options=case.options,
        verified=outcome.verified,
        error=outcome.error and printable(outcome.error),
        fidelity="measured" if description.fidelity == "measured" else "simulated",
        cache=outcome.cache,
        bytes=case.bytes,
        cores=outcome.cores,
        max_abs_error=outcome.max_abs_error,
        pcc=outcome.pcc,
        device=ResultDevice(
            name=device, host=device.partition("/")[0], host_load=host_load(), **facts, **sensors
        ),
        software=description.software | outcome.software | _host_facts(int(time.monotonic())),
        **_figures(case, outcome, description),
    )


@lru_cache(maxsize=1)
def _host_facts(_second: int) -> dict[str, str]:
    """Read once a second, as reading them takes longer than a small case."""
    return host_facts()


def summary(result: Measurement) -> str:
    """The result as a line of its job's log."""
    if not result.verified:
        return f"case {result.case} failed: {result.error}"
    if result.time_s is not None:
        figure = f"{result.time_s:.6g} s"
    else:
        figure = (
            f"{result.device_cycles} cycles, simulated" if result.device_cycles else "simulated"
        )
    if result.kind == "command":
        return f"case {result.case} succeeded: {figure}"
    checked = verification_of(result.kind, result.device.backend, imported=False) != "none"
    word = "verified" if checked else "unchecked"
    return f"case {result.case} {word}: {figure}, cache {result.cache or 'not used'}"


def _figures(case: Case, outcome: Outcome, description: Description) -> dict[str, Any]:
    """Whatever a backend says: no figure without a checked answer, and no simulated time."""
    if not outcome.verified:
        return {}
    if isinstance(outcome, CommandOutcome):
        samples_s = outcome.samples_s if description.fidelity == "measured" else []
        wall_time = {"samples_s": samples_s, "time_s": min(samples_s, default=None)}
        return wall_time | {"metrics": outcome.metrics}
    if description.fidelity != "measured" or not outcome.samples_s:
        return {"device_cycles": outcome.device_cycles}
    best_s = min(outcome.samples_s)
    bandwidth = case.bytes / best_s / 1e6 if best_s else None
    chips = prod(case.config.get("mesh") or [1])
    return {
        "device_cycles": outcome.device_cycles,
        "samples_s": outcome.samples_s,
        "time_s": best_s,
        "bandwidth_mb_s": bandwidth,
        "flops": outcome.operations / best_s if outcome.operations and best_s else None,
        "peak_share": dram_peak_share(description.card, bandwidth, chips),
    }
