"""What a settled Spatter case needs of the CPU backend."""

from collections.abc import Mapping
from typing import Any

from ttbench.spatter.sizes import sizes_of
from ttbench.spatter.workload import ELEMENT_BYTES


def host_bytes(config: Mapping[str, Any], options: Mapping[str, Any]) -> int:
    sizes = sizes_of(config)
    further_dense = sizes.dense * (options["threads"] - 1) if options["dense_buffers"] else 0
    return sizes.data_bytes + ELEMENT_BYTES * (sizes.indices + further_dense)
