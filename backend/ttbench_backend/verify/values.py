"""The data of a case. A value names the address that it came from, so no copy is kept."""

import hashlib

import numpy as np
from numpy.typing import NDArray

# Elements are handled as bits: as doubles, some would be NaNs, which equal nothing.
Words = NDArray[np.uint64]

BLOCK = 1 << 15  # elements handled at a time, so that temporaries stay in cache

_MODULUS = 1 << 64
# An odd factor has an inverse. This one, 2^64 over the golden ratio, makes nearby addresses differ
# in both halves of their values, so halves of two values do not add up to either.
_FACTOR = 0x9E3779B97F4A7C15
_INVERSE = pow(_FACTOR, -1, _MODULUS)
_RAMP = np.arange(BLOCK, dtype=np.uint64) * np.uint64(_FACTOR)


class Values:
    """A one-to-one map from addresses to values, another for each seed."""

    def __init__(self, seed: int) -> None:
        digest = hashlib.blake2b(seed.to_bytes(8, "little"), digest_size=8).digest()
        self._key = int.from_bytes(digest, "little")
        # No array is long enough to have these addresses.
        self.poison = self._one(1 << 63)
        self.tick = self._one(3 << 62)

    def at(self, addresses: Words) -> Words:
        values = addresses * np.uint64(_FACTOR)
        values += np.uint64(self._key)
        return values

    def origins(self, values: Words) -> Words:
        return (values - np.uint64(self._key)) * np.uint64(_INVERSE)

    def fill(self, out: Words, start: int) -> None:
        for offset in range(0, len(out), BLOCK):
            part = out[offset : offset + BLOCK]
            np.add(_RAMP[: len(part)], self._one(start + offset), out=part)

    def _one(self, address: int) -> np.uint64:
        return np.uint64((address * _FACTOR + self._key) % _MODULUS)
