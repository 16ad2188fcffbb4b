"""Index arrays in a case's configuration: short ones inline, long ones by digest.

The digest is always that of the indices as 64-bit numbers. The blob under it is the shortest of
three forms, which its size tells apart: 8 bytes an index, 4 bytes an index, or a recipe from which
`ttbench.spatter.patterns` makes the indices again.
"""

import hashlib
from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_INLINE = 1024
WIDE, NARROW = np.dtype("<i8"), np.dtype("<u4")

Indices = NDArray[np.int64]


def to_config(
    indices: Indices, blobs: MutableMapping[str, bytes], recipe: bytes | None = None
) -> list[int] | dict[str, Any]:
    """The array as a configuration holds it. A long one's blob is added to `blobs`."""
    if len(indices) <= MAX_INLINE:
        return list(indices.tolist())
    listed = reference(indices)
    if recipe and len(recipe) < NARROW.itemsize * len(indices):
        blobs[listed["digest"]] = recipe
    elif listed["digest"] not in blobs:
        form = NARROW if listed["max"] <= np.iinfo(NARROW).max else WIDE
        blobs[listed["digest"]] = indices.astype(form, copy=False).tobytes()
    return listed


def reference(indices: Indices) -> dict[str, Any]:
    digest = hashlib.sha256(np.ascontiguousarray(indices, WIDE).data).hexdigest()
    return {"digest": digest, "length": len(indices), "max": int(indices.max())}


def references(config: Mapping[str, Any]) -> dict[str, str]:
    """The keys of a configuration that list an array by digest, each with that digest."""
    return {
        key: value["digest"]
        for key, value in config.items()
        if isinstance(value, dict) and value.keys() == {"digest", "length", "max"}
    }
