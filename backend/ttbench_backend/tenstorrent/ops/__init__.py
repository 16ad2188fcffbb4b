"""Ops on a chip or a mesh: one path from any registered op to its ttnn call."""

from ttbench_backend.tenstorrent.ops.constraints import check
from ttbench_backend.tenstorrent.ops.runner import run

__all__ = ["check", "run"]
