"""Small cases that show whether a device gives right answers."""

import secrets
from collections.abc import Mapping

from ttbench.hardware import Description
from ttbench.kinds import get_kind
from ttbench_backend.protocol import Request

PROBE_CASES = [
    {"kernel": kernel, "pattern": "UNIFORM:8:3", "delta": 24, "count": 4, "nruns": 1}
    for kernel in ("gather", "scatter")
]


def spatter_request(
    case: Mapping[str, object], description: Description, options: Mapping[str, object]
) -> Request:
    """The case as a job would send it to this device."""
    kind = get_kind("spatter")
    suite = kind.resolve([case], options)
    settled = kind.settle(suite.cases[0], description)
    return Request(
        kind="spatter",
        config=settled.config,
        options=settled.options,
        seed=secrets.randbits(63),
        blobs=suite.blobs,
    )
