"""Devices as a worker sees them from outside: names, locks, environment and reset."""
