"""Who goes next, as pure functions."""
