"""Sending the outbox: where a message may go, what it looks like, and the loop that sends."""
