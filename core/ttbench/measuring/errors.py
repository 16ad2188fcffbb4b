"""Why `measure` gave no figure."""

from ttbench.errors import TTBenchError


class WrongAnswer(TTBenchError):
    """The timed output differs from the reference."""


class CompiledWhileTimed(TTBenchError):
    """A timed call needed a program that the warm-up had not built."""


class CannotTrace(TTBenchError):
    """The function or the device does not allow a trace."""
