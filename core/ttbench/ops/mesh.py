"""Meshes: which fit in which, and how tensors and collectives spread over one."""

from collections.abc import Sequence
from math import prod

import numpy as np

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
