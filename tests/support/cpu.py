"""Settled Spatter cases, for tests that go straight to the verifier or the CPU backend."""

import numpy as np
from hypothesis import strategies as st

from ttbench.arrays import to_config
from ttbench.spatter.workload import PATTERN_KEYS, Workload
from ttbench_backend.protocol import Request

KERNELS = ["gather", "scatter", "gs", "multigather", "multiscatter"]

_CONFIG = {"delta": 8, "delta_gather": 8, "delta_scatter": 8, "count": 16, "wrap": 1, "nruns": 2}
_OPTIONS = {
    "threads": 1,
    "dense_buffers": False,
    "atomic_writes": False,
    "atomic_thread_fence": False,
}


def case(kernel, indices=(0, 2, 4, 6), *, seed=1, **keys):
    """A request in which `indices` and `delta` serve for each sparse side that `keys` leave out."""
    patterns = {"pattern": indices}
    if kernel == "gs":
        delta = keys.get("delta", 8)
        keys = {"delta_gather": delta, "delta_scatter": delta, **keys}
        patterns = {"pattern_gather": indices, "pattern_scatter": indices}
    elif kernel.startswith("multi"):
        patterns[kernel.replace("multi", "pattern_")] = np.arange(len(indices))[::-1]
    options = {key: keys.pop(key, default) for key, default in _OPTIONS.items()}
    config, blobs = {"kernel": kernel, **_CONFIG, **patterns, **keys}, {}
    for key in PATTERN_KEYS:
        config[key] = to_config(np.array(config.get(key, []), np.int64), blobs)
    return Request(kind="spatter", config=config, options=options, seed=seed, blobs=blobs)


def workload_of(request):
    return Workload.from_config(request.config, request.blobs)


@st.composite
def cases(draw, most_iterations):
    """Any kernel, with odd sizes, repeated indices and indices at the edges of pages."""
    index = st.one_of(st.integers(0, 12), st.integers(0, 2000), st.sampled_from([511, 512, 1023]))
    delta = st.one_of(st.integers(0, 9), st.sampled_from([64, 511, 512]))
    kernel = draw(st.sampled_from(KERNELS))
    indices = draw(st.lists(index, min_size=1, max_size=19))
    keys = {key: draw(delta) for key in ("delta", "delta_gather", "delta_scatter")}
    if kernel == "gs":
        size = len(indices)
        keys["pattern_scatter"] = draw(st.lists(index, min_size=size, max_size=size))
    elif kernel.startswith("multi"):
        inner = st.lists(st.integers(0, len(indices) - 1), min_size=1, max_size=23)
        keys[kernel.replace("multi", "pattern_")] = draw(inner)
    return case(
        kernel,
        indices,
        seed=draw(st.integers(0, 2**63 - 1)),
        count=draw(st.one_of(st.integers(1, 9), st.integers(1, most_iterations))),
        wrap=draw(st.one_of(st.integers(1, 5), st.integers(1, most_iterations))),
        threads=draw(st.integers(1, 3)),
        dense_buffers=draw(st.booleans()),
        atomic_thread_fence=draw(st.booleans()),
        **keys,
    )
