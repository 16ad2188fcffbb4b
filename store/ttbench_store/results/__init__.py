"""Results: storing them, finding them, and what their history shows."""

from ttbench_store.results.queries import page
from ttbench_store.results.rows import add
from ttbench_store.results.slow_chips import recent_slow_devices
from ttbench_store.results.units import unit_warnings

__all__ = ["add", "page", "recent_slow_devices", "unit_warnings"]
