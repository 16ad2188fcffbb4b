"""Running users' own code: the sandbox, builds, and what a command leaves."""
