"""The op job that repeats a row of a profile."""

from typing import Any

from ttbench.profiles.timeline import Op


def job_of(op: Op, name: str, arch: str) -> tuple[dict[str, Any] | None, list[str]]:
    return None, [f"no op of ttbench's repeats {op.call.code}"]
