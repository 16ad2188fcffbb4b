"""The connection under `Client`: requests, problems and pages."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from types import TracebackType
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel

from ttbench import errors
from ttbench.models.common import format_time, to_utc
from ttbench.settings import Settings

M = TypeVar("M", bound=BaseModel)
C = TypeVar("C", bound="Connection")

PAGE_SIZE = 500
_RATE_TRIES = 10
_ERRORS = {error.status: error for error in errors.TTBenchError.__subclasses__()}


class Connection:
    def __init__(
        self, url: str | None = None, token: str | None = None, *, timeout: float = 120
    ) -> None:
        """Defaults come from `TTBENCH_URL` and `TTBENCH_TOKEN`, or a running `ttbench up`."""
        settings = Settings()
        url, token = url or settings.url, token or settings.token
        if url is None:
            if (url := running_url(settings)) is None:
                raise errors.Unavailable("no service found: run `ttbench up` or set TTBENCH_URL")
            token = token or settings.read_token()
        self.url = url.rstrip("/").removesuffix("/v1")
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):  # httpx's own error would show it
            raise errors.InvalidInput("the token has characters that no token has")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            self._http = httpx.Client(base_url=f"{self.url}/v1", headers=headers, timeout=timeout)
        except httpx.InvalidURL as error:
            raise errors.InvalidInput(f"the URL is malformed: {error}") from None

    def close(self) -> None:
        self._http.close()

    def __enter__(self: C) -> C:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    @contextmanager
    def _stream(
        self, method: str, path: str, params: Mapping[str, Any] | None = None, **request: Any
    ) -> Iterator[httpx.Response]:
        query = {
            key: format_time(value) if isinstance(value, datetime) else value
            for key, value in (params or {}).items()
            if value is not None
        }
        try:
            with self._http.stream(method, path, params=query, **request) as response:
                if response.is_success and "html" in response.headers.get("content-type", ""):
                    raise errors.InvalidInput(f"{self.url} gave a web page, not ttbench's API")
                if not response.is_success:
                    response.read()
                    raise _error_of(response)
                yield response
        except httpx.TransportError as error:
            raise errors.Unavailable(f"cannot reach {self.url}: {error}") from None

    def _request(
        self, method: str, path: str, params: Mapping[str, Any] | None = None, **request: Any
    ) -> httpx.Response:
        """Waits out the limit on the rate of requests, where the body can be sent again."""
        repeatable = isinstance(request.get("content", b""), bytes)
        for tries_left in reversed(range(_RATE_TRIES)):
            try:
                with self._stream(method, path, params, **request) as response:
                    response.read()
                break
            except errors.LimitReached as limit:
                if not (limit.field == "rate" and repeatable and tries_left):
                    raise
                time.sleep(limit.retry_after)
        return response

    def _items(
        self, model: type[M], path: str, params: Mapping[str, Any], limit: int | None = None
    ) -> Iterator[M]:
        """Up to `limit` items of a list, fetched a page at a time."""
        cursor = None
        while limit is None or limit > 0:
            size = min(limit or PAGE_SIZE, PAGE_SIZE)
            page = self._request("GET", path, {**params, "limit": size, "cursor": cursor}).json()
            yield from map(model.model_validate, page["items"])
            if (cursor := page["next"]) is None:
                return
            if limit is not None:
                limit -= len(page["items"])


def running_url(settings: Settings) -> str | None:
    """The address of the data folder's `ttbench up`, which keeps that file locked while it runs."""
    try:
        with settings.url_file.open() as file:
            import fcntl  # not on Windows, where there is no such file either

            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return settings.url_file.read_text().strip() or None
    except FileNotFoundError:
        pass
    return None


def _error_of(response: httpx.Response) -> errors.TTBenchError:
    problem = _problem_in(response) or {"detail": f"{response.url} answered {response.status_code}"}
    fallback = errors.Unavailable if response.status_code in (502, 504) else errors.TTBenchError
    error = _ERRORS.get(response.status_code, fallback)(problem["detail"])
    error.field = problem.get("field")
    if isinstance(error, errors.LimitReached):
        error.retry_after = _seconds_to_wait(response.headers.get("retry-after", ""))
    return error


def _problem_in(response: httpx.Response) -> dict[str, Any] | None:
    """A proxy may answer with a page, or with a problem of its own that has no detail."""
    if response.headers.get("content-type", "").startswith("application/problem+json"):
        with suppress(ValueError):
            problem = response.json()
            if isinstance(problem, dict) and isinstance(problem.get("detail"), str):
                return problem
    return None


def _seconds_to_wait(retry_after: str) -> int:
    """The header holds a number of seconds, or a date."""
    with suppress(ValueError):
        return max(int(retry_after), 0)
    with suppress(ValueError, OverflowError):
        end = to_utc(parsedate_to_datetime(retry_after))
        return max(math.ceil(end.timestamp() - time.time()), 0)
    return 1
