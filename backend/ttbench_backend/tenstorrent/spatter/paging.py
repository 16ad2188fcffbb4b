"""How a sparse array is cut into the pages that take turns among DRAM's banks."""

from dataclasses import dataclass

from ttbench.rounding import ceil_div, round_up
from ttbench.spatter.chip_needs import MAX_PAGE_BYTES, PADDING_SHARE
from ttbench.spatter.workload import ELEMENT_BYTES

_WORD = 2**32
# Up to here, an index times a page's length fits a word, whatever the layout.
_SMALL_BYTES = _WORD // MAX_PAGE_BYTES * ELEMENT_BYTES**2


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
