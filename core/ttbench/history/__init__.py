"""Questions about past results, as pure functions."""
