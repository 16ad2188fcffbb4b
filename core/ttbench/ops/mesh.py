"""Meshes: which fit in which, and how tensors and collectives spread over one."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from math import prod

import numpy as np
import yaml

from ttbench.hardware import Description
from ttbench.ops.dtypes import Array
from ttbench.rounding import ceil_div

Mesh = tuple[int, int]
# A dimension split over all chips, or one for the rows and one for the columns. None replicates.
ShardDim = int | list[int | None] | None


def holds(device: Sequence[int], wanted: Sequence[int]) -> bool:
    """Whether `wanted` is a part of the device's mesh, either way round, or a line through it."""
    if min(wanted) == 1 and prod(wanted) == prod(device):
        return True
    return min(wanted) <= min(device) and max(wanted) <= max(device)


def turns_inside(device: Sequence[int], length: int) -> bool:
    """Whether a line of so many chips must turn away from the edge of the device's mesh.

    In a mesh of one or two rows, every chip is on the edge.
    """
    return length > max(device) and min(device) > 2


def closes_ring(device: Description, wanted: Mesh) -> bool:
    """Whether cables join the two ends of each line of `wanted`."""
    if min(wanted) == 1:  # through every chip of two rows, a line comes back to where it began
        return min(device.mesh) == 2 and prod(wanted) == prod(device.mesh)
    return is_whole_torus(device, wanted)


def is_whole_torus(device: Description, wanted: Mesh) -> bool:
    return wanted == tuple(device.mesh) and _is_torus(device.cluster)


@cache
def _is_torus(descriptor: str | None) -> bool:
    """Whether every chip is cabled to four others, which no chip at a mesh's edge is."""
    if not descriptor:
        return False
    cluster, neighbours = yaml.safe_load(descriptor), defaultdict(set)
    for one, other, *_ in cluster["ethernet_connections"]:
        neighbours[one["chip"]].add(other["chip"])
        neighbours[other["chip"]].add(one["chip"])
    return all(len(neighbours[chip]) == 4 for chip in cluster["arch"])


def splits(shard_dim: ShardDim, mesh: Mesh) -> list[tuple[int | None, int]]:
    """Each dimension that is cut, with the number of parts, from the outermost cut inwards."""
    if isinstance(shard_dim, list):
        return list(zip(shard_dim, mesh, strict=True))
    return [(shard_dim, prod(mesh))]


def shard_shape(shape: Sequence[int], shard_dim: ShardDim, mesh: Mesh) -> tuple[int, ...]:
    """One chip's part, rounded up where the dimension does not divide."""
    sizes = list(shape)
    for dim, parts in splits(shard_dim, mesh):
        if dim is not None:
            sizes[dim] = ceil_div(sizes[dim], parts)
    return tuple(sizes)


def distribute(values: Array, shard_dim: ShardDim, mesh: Mesh) -> list[Array]:
    """Each chip's part, row by row."""
    shards = [values]
    for dim, parts in splits(shard_dim, mesh):
        if dim is None:
            shards = [shard for shard in shards for _ in range(parts)]
        else:
            shards = [part for shard in shards for part in np.split(shard, parts, dim)]
    return shards


def groups(mesh: Mesh, cluster_axis: int) -> list[list[int]]:
    """The chips that take part in a collective together: each column for axis 0, else each row."""
    chips = np.arange(prod(mesh)).reshape(mesh)
    return list((chips if cluster_axis else chips.T).tolist())
