"""Spatter on a chip: the host's side of the kernels in `kernels/`."""
