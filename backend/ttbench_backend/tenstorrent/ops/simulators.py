"""The cases that a simulator is known to crash on, hang on, or get wrong."""

from ttbench.hardware import Description
from ttbench.ops.call import Call

_CRASH_WOLFPINE = ("add", "subtract")


def known_failure(call: Call, device: Description) -> str | None:
    """Why the case must not be launched."""
    if device.fidelity != "simulated":
        return None
    if call.op.collective:
        return f"{call.op.name} needs the fabric, which simulated chips lack; try `ttbench check`"
    if device.card == "wolfpine" and call.op.name in _CRASH_WOLFPINE:
        return f"{call.op.name} crashes or hangs the Wolfpine simulator; it runs on ttsim"
    if (device.card, device.arch) == ("ttsim", "wormhole") and _unpacks_to_dest(call):
        return "UnpackToDestFp32 aborts Wormhole's ttsim; it runs on Blackhole's, and on Wolfpine"
    return None


def known_wrong_answer(call: Call, device: Description) -> str | None:
    """The likely cause of a wrong output. Such cases still run, as many of them come out right."""
    in_l1 = any(tensor.memory != "dram" for tensor in [*call.inputs, call.output])
    if device.card == "wolfpine" and in_l1:
        return (
            "this case is known to go wrong on the Wolfpine simulator, which misroutes transfers "
            "to some cores' L1: use dram, or ttsim"
        )
    return None


def _unpacks_to_dest(call: Call) -> bool:
    modes = call.compute.get("unpack_to_dest_mode", [])
    return modes[:1] == ["UnpackToDestFp32"] and call.output.dtype == "float32"
