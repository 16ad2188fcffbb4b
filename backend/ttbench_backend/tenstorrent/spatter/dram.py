"""The kernel's `Table` and `Array`, as tensors in DRAM. Each is freed when it is dropped."""

from collections.abc import Callable
from typing import Any

import numpy as np
import ttnn
from numpy.typing import NDArray

from ttbench.rounding import round_up
from ttbench_backend.tenstorrent.chip import Chip
from ttbench_backend.tenstorrent.spatter.paging import choose_paging
from ttbench_backend.verify import Words


class Table:
    """Records, one to a page."""

    def __init__(self, chip: Chip, records: NDArray[Any]) -> None:
        self._shape, self._type = records.shape, records.dtype
        words = records.view(np.uint32).reshape(len(records), -1)
        self._words = words.shape[1]
        padding = round_up(self._words, ttnn.get_dram_alignment() // words.itemsize) - self._words
        pages = np.pad(words, ((0, 0), (0, padding))) if padding else words
        self.tensor = _upload(pages, chip.device)
        self.arguments = [self.tensor.buffer_address(), pages[0].nbytes]

    def read(self) -> NDArray[Any]:
        words = np.ascontiguousarray(_download(self.tensor)[:, : self._words])
        return words.view(self._type).reshape(self._shape)


class Array:
    """Elements that lie `stride` bytes apart, with poison in all the space that they leave."""

    def __init__(
        self,
        chip: Chip,
        elements: int,
        stride: int,
        poison: np.uint64,
        fill: Callable[[Words], None] | None = None,
    ) -> None:
        banks = chip.description.dram_banks
        assert banks
        paging = choose_paging(elements, stride, banks, ttnn.get_dram_alignment())
        self._slot_words = stride // poison.itemsize
        words = np.full((paging.pages * paging.page_elements, self._slot_words), poison)
        if fill:
            fill(words[:elements, 0])
        self.tensor = _upload(words.view(np.uint32).reshape(paging.pages, -1), chip.device)
        self.arguments = [self.tensor.buffer_address(), paging.page_elements, paging.reciprocal]

    def read(self) -> Words:
        """A row for each element, padding included: its value, then the rest of its slot."""
        return _download(self.tensor).view(np.uint64).reshape(-1, self._slot_words)


def _upload(pages: NDArray[np.uint32], device: ttnn.MeshDevice) -> ttnn.Tensor:
    """A row of a row-major tensor is a page."""
    return ttnn.Tensor(
        tensor=pages,
        data_type=ttnn.uint32,
        device=device,
        layout=ttnn.ROW_MAJOR_LAYOUT,
        mem_config=ttnn.DRAM_MEMORY_CONFIG,
    )


def _download(tensor: ttnn.Tensor) -> NDArray[np.uint32]:
    pages: NDArray[np.uint32] = tensor.cpu().to_numpy()
    return np.require(pages, requirements=["C", "W"])
