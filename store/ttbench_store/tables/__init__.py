"""Every table. Importing this package completes `metadata`."""

from ttbench_store.schema import Table
from ttbench_store.tables import devices, experiments, files, jobs, results, schedules, users

__all__ = ["devices", "experiments", "files", "jobs", "metadata", "results", "schedules", "users"]

metadata = Table.metadata
