"""A benchmark service for shared Tenstorrent machines.

The public API is `Client`, `report`, `measure` and the modules `models`, `errors`, `analysis`,
`measuring` and `ops`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ttbench.client import Client
    from ttbench.measuring import measure, report

__all__ = ["Client", "__version__", "measure", "report"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # The executor imports this package on Pythons that have neither httpx nor Pydantic.
    if name == "Client":
        return import_module("ttbench.client").Client
    if name in ("measure", "report"):
        return getattr(import_module("ttbench.measuring"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
