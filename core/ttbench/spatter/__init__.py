"""Spatter: its suites, flags, patterns and table."""
