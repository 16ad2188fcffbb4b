"""From the body of a request to jobs that are ready to queue. Nothing here touches SQL."""
