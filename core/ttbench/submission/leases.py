"""From a request for a lease to the job that waits for its chips."""

import math
from collections.abc import Sequence

from ttbench.errors import InvalidInput
from ttbench.kinds import content_digest
from ttbench.models.devices import Device
from ttbench.models.jobs import JobRequest, Target
from ttbench.models.leases import KIND, LeaseRequest
from ttbench.submission.devices import by_class, gang_pin, matching_devices, width, with_gangs
from ttbench.submission.planning import Placement, Plan


def plan_lease(asked: LeaseRequest, devices: Sequence[Device], max_s: float = math.inf) -> Plan:
    own = [device for device in devices if device.host.lower() == asked.host.lower()]
    if not own:
        hosts = ", ".join(sorted({device.host for device in devices})) or "none"
        raise InvalidInput(
            f"no worker serves {asked.host}, and a shell can use only its own host's chips. "
            f"The hosts are: {hosts}",
            field="host",
        )
    target = Target(device=asked.device, chips=asked.chips)
    same_class = by_class(matching_devices(target, (1, 1), with_gangs(own, asked.chips)))[0]
    first, seconds = same_class[0], min(asked.seconds, max_s)
    placement = Placement(
        device_class=first.device_class,
        device=gang_pin(asked.device, same_class),
        cases=[],
        shape=content_digest([KIND, seconds])[:20],
        programs=[],
        width=width(first),
        host=first.host,
        limit_s=seconds,
    )
    request = JobRequest(
        kind=KIND,
        cases=[{"host": first.host}],
        target=target,
        labels=asked.labels,
        priority=asked.priority,
        timeout_s=seconds,
    )
    lowered = f"the lease is lowered to {seconds:,.0f} s, the most that this service allows"
    warnings = [lowered] if seconds < asked.seconds else []
    return Plan(request=request, placements=[placement], warnings=warnings, blobs={})
