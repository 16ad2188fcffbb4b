"""The arrays of one Spatter case, and where each lies in the arena."""

from collections.abc import Mapping

from ttbench_backend.verify import Verifier, Words

_LINE = 8  # elements in a cache line


class Buffers:
    """Named arrays in one block. Each starts a cache line, with poison on either side."""

    def __init__(self, block: Words, sizes: Mapping[str, int], verifier: Verifier) -> None:
        self._verifier = verifier
        self._arrays: dict[str, Words] = {}
        self._margins: dict[str, Words] = {}
        start = 0
        for name, size in sizes.items():
            room = block[start : start + _room(size)]
            self._margins[f"the margin before {name}"] = room[:_LINE]
            self._arrays[name] = room[_LINE : _LINE + size]
            self._margins[f"the margin after {name}"] = room[_LINE + size :]
            start += len(room)
        for margin in self._margins.values():
            margin.fill(verifier.poison)

    @staticmethod
    def elements(sizes: Mapping[str, int]) -> int:
        return sum(map(_room, sizes.values()))

    def __getitem__(self, name: str) -> Words:
        return self._arrays[name]

    def address(self, name: str) -> int:
        return int(self._arrays[name].ctypes.data)

    def check_margins(self) -> None:
        for name, margin in self._margins.items():
            self._verifier.check_untouched(margin, name)


def _room(size: int) -> int:
    return size + -size % _LINE + 2 * _LINE
