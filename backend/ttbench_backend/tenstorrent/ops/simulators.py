"""What is known to crash or hang a simulator."""

from ttbench.hardware import Description
from ttbench.ops.call import Call


def known_failure(call: Call, device: Description) -> str | None:
    return None
