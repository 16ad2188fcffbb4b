"""The result of one check."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "fault", "skipped"]  # only a fault keeps a device from use
    detail: str
    remedy: tuple[str, ...] = ()  # lines: shell commands, and comments that start with #


def ok(check: str, detail: str) -> Finding:
    return Finding(check, "ok", detail)


def warning(check: str, detail: str, *remedy: str) -> Finding:
    return Finding(check, "warning", detail, remedy)


def fault(check: str, detail: str, *remedy: str) -> Finding:
    return Finding(check, "fault", detail, remedy)


def skipped(check: str, reason: str) -> Finding:
    return Finding(check, "skipped", reason)


def faults(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.status == "fault"]
