"""The ways in which an executor gives no answer. After each, it is no longer running."""

from ttbench.errors import TTBenchError


class DeviceBusy(TTBenchError):
    """Another process holds the chip. Nothing is wrong with it."""


class ExecutorFailed(TTBenchError):
    """The executor crashed, or could not open its device."""

    def __init__(self, message: str, *, unrecoverable: bool = False) -> None:
        """`unrecoverable` means that ttnn itself gave up waiting for the chip."""
        super().__init__(message)
        self.unrecoverable = unrecoverable


class CaseTimedOut(TTBenchError):
    """The case ran past its time limit."""


class Interrupted(TTBenchError):
    """The caller asked for the case to be stopped."""
