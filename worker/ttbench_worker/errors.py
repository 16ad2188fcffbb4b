"""The ways in which a case gets no answer. After each, its process is no longer running."""

from ttbench.errors import TTBenchError


class DeviceBusy(TTBenchError):
    """Another process holds the chip. Nothing is wrong with it."""


class ChipInUse(DeviceBusy):
    """Another worker has the chip, for a job of several."""


class DiskFull(DeviceBusy):
    """There is no room to compile kernels. Nothing is wrong with the chip or the case."""


class ExecutorFailed(TTBenchError):
    """The executor crashed, or could not open its device."""

    def __init__(self, cause: str, *, output: str = "", final: bool = False) -> None:
        """`final` means that the case must not be tried again: a simulator would refuse it in the
        same way, and a case on which ttnn gave up could hang chip after chip."""
        super().__init__(f"{cause}\nIts last output:\n{output}" if output else cause)
        self.cause = cause
        self.final = final


class CaseTimedOut(TTBenchError):
    """The case ran past its time limit."""


class Interrupted(TTBenchError):
    """The caller asked for the case to be stopped."""


class NoSandbox(TTBenchError):
    """The sandbox cannot be made on this host."""


class BuildFailed(TTBenchError):
    """A job's source cannot be made ready, so none of its cases can run."""
