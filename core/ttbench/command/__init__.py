"""A user's own command: the kind of job, the folder that it runs in, and the figures it leaves."""
