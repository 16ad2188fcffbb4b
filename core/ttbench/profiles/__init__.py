"""Profiles: the per-op CSV of tt-metal's profiler, and what it shows."""
