"""Every table. Importing this package completes `metadata`."""

from ttbench_store.schema import Table
from ttbench_store.tables import devices, jobs, results, users

__all__ = ["devices", "jobs", "logins", "metadata", "results", "topology", "users"]

metadata = Table.metadata
