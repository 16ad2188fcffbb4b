"""Results: storing them, finding them, and what their history shows."""

from ttbench_store.results.listing import page
from ttbench_store.results.siblings import recent_slow_devices
from ttbench_store.results.writing import add

__all__ = ["add", "page", "recent_slow_devices"]
