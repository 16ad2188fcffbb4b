"""Results and series."""
