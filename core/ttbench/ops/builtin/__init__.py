"""The ops that ship with ttbench. Each module lists its own in `OPS`."""
