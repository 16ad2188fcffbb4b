"""An operator's cluster descriptor."""
