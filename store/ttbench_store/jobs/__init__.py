"""Jobs: submitting them, their states, the queue, and the bytes that they store."""
