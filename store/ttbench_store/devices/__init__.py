"""Devices: their states, reservations, and how they are wired."""
