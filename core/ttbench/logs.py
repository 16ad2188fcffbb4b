"""Log lines for the API and the workers: JSON for collectors, text for people."""

import json
import logging
import sys
from contextvars import ContextVar
from datetime import datetime, timezone

from ttbench.models.common import format_time
from ttbench.settings import Settings
from ttbench.text import displayable

current_job: ContextVar[int | None] = ContextVar("current_job", default=None)


class _Formatter(logging.Formatter):
    def __init__(self, source: str, as_json: bool) -> None:
        super().__init__()
        self._source, self._as_json = source, as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, timezone.utc)
        job_id = getattr(record, "job_id", current_job.get())
        message = super().format(record)
        if not self._as_json:
            job = f" job {job_id}" if job_id is not None else ""
            return displayable(f"{time.astimezone():%H:%M:%S} {self._source}{job}: {message}")
        entry = {"time": format_time(time), "level": record.levelname.lower()}
        return json.dumps({**entry, "source": self._source, "job_id": job_id, "message": message})


def start_logging(source: str, settings: Settings) -> None:
    """Send our lines, and other libraries' warnings, to standard error."""
    form = settings.log_format or ("text" if sys.stderr.isatty() else "json")
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(source, form == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    for package in ("ttbench", "ttbench_api", "ttbench_cli", "ttbench_store", "ttbench_worker"):
        logging.getLogger(package).setLevel(settings.log_level.upper())
