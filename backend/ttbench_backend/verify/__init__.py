"""The NumPy reference that every backend's Spatter output is checked against."""

from ttbench_backend.verify.moves import Share
from ttbench_backend.verify.values import Words
from ttbench_backend.verify.verifier import Verifier, WrongAnswer

__all__ = ["Share", "Verifier", "Words", "WrongAnswer"]
