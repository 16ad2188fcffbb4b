"""Webhooks, the events that they hear of, and the outbox between the two."""
