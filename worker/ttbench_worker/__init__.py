"""The Celery worker that serves one device."""
