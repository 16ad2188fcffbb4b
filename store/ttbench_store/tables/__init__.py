"""Every table. Importing this package completes `metadata`."""

from ttbench_store.schema import Table
from ttbench_store.tables import (
    bisections,
    devices,
    experiments,
    files,
    jobs,
    notifications,
    results,
    schedules,
    usage,
    users,
)

__all__ = [
    "bisections",
    "devices",
    "experiments",
    "files",
    "jobs",
    "metadata",
    "notifications",
    "results",
    "schedules",
    "usage",
    "users",
]

metadata = Table.metadata
