"""Tenstorrent chips, real, simulated or mocked, through ttnn."""
