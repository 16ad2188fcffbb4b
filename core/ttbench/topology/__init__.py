"""How chips are wired: reading cluster descriptors, merging them, and drawing the result."""
