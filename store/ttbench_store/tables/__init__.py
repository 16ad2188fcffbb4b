"""Every table. Importing this package completes `metadata`."""

from ttbench_store.schema import Table
from ttbench_store.tables import devices, files, jobs, results, users

__all__ = ["devices", "files", "jobs", "metadata", "results", "users"]

metadata = Table.metadata
