"""Index arrays in a case's configuration: short ones inline, long ones by digest."""

import hashlib
from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_INLINE = 1024
_STORED_AS = np.dtype("<i8")

Indices = NDArray[np.int64]


def to_config(indices: Indices, blobs: MutableMapping[str, bytes]) -> list[int] | dict[str, Any]:
    """The array as a configuration holds it. A long one's bytes are added to `blobs`."""
    if len(indices) <= MAX_INLINE:
        return list(indices.tolist())
    data = indices.astype(_STORED_AS, copy=False).tobytes()
    digest = hashlib.sha256(data).hexdigest()
    blobs[digest] = data
    return {"digest": digest, "length": len(indices), "max": int(indices.max())}


def from_config(value: list[int] | Mapping[str, Any], blobs: Mapping[str, bytes]) -> Indices:
    if isinstance(value, list):
        return np.array(value, np.int64)
    return np.frombuffer(blobs[value["digest"]], _STORED_AS)


def references(config: Mapping[str, Any]) -> dict[str, str]:
    """The keys of a configuration that list an array by digest, each with that digest."""
    return {
        key: value["digest"]
        for key, value in config.items()
        if isinstance(value, dict) and value.keys() == {"digest", "length", "max"}
    }
