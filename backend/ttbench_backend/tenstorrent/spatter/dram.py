"""The kernel's `Table` and `Array`, as tensors in DRAM. Each is freed when it is dropped."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import ttnn
from numpy.typing import NDArray

from ttbench.rounding import ceil_div, round_up
from ttbench.spatter.requirements import MAX_PAGE_BYTES, PADDING_SHARE
from ttbench.spatter.workload import ELEMENT_BYTES
from ttbench_backend.tenstorrent.chip import Chip
from ttbench_backend.verify import Words

_WORD = 2**32
# Up to here, an index times a page's length fits a word, whatever the layout.
_SMALL_BYTES = _WORD // MAX_PAGE_BYTES * ELEMENT_BYTES**2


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


# How a sparse array is cut into the pages that take turns among DRAM's banks.


@dataclass(frozen=True)
class Paging:
    pages: int
    page_elements: int

    @property
    def reciprocal(self) -> int:
        """The kernel finds an index's page as the high word of its product with this."""
        return ceil_div(_WORD, self.page_elements)


def choose_paging(elements: int, stride: int, banks: int, alignment: int) -> Paging:
    """Long pages, as the kernel is fastest within one, but little padding.

    Every bank sets aside as many pages as the fullest, so padding is up to a page in each.
    """
    longest = MAX_PAGE_BYTES // stride
    if elements * stride <= _SMALL_BYTES:
        # The reciprocal of any length is exact enough, so the pages can be cut to fit.
        pages = banks * ceil_div(elements, banks * longest)
        page_elements = round_up(ceil_div(elements, pages), alignment // ELEMENT_BYTES)
    else:
        # Only a power of two has an exact reciprocal.
        allowed = min(longest, elements // (PADDING_SHARE * banks))
        page_elements = 1 << allowed.bit_length() - 1
    return Paging(ceil_div(elements, page_elements), page_elements)
