"""The errors that people see. The API sends each as a problem, and the client raises it again."""


class TTBenchError(Exception):
    """Something went wrong that has a message for the user."""

    status = 500

    def __init__(self, message: str, *, field: str | None = None) -> None:
        """`field` is the path of the input at fault, such as `cases[2].count`."""
        super().__init__(f"{field}: {message}" if field else message)
        self.field = field


class Unauthorized(TTBenchError):
    """The token is missing, unknown, expired or revoked."""

    status = 401


class Forbidden(TTBenchError):
    """The user may not do this."""

    status = 403


class NotFound(TTBenchError):
    """There is no such thing."""

    status = 404


class Conflict(TTBenchError):
    """The request does not suit the present state."""

    status = 409


class TooLarge(TTBenchError):
    """The input is past a stated limit of size."""

    status = 413


class InvalidInput(TTBenchError):
    """The input is malformed, or asks for something impossible."""

    status = 422


class LimitReached(TTBenchError):
    """The user is at a limit, and may try again after `retry_after` seconds."""

    status = 429

    def __init__(self, message: str, *, retry_after: int = 1, field: str | None = None) -> None:
        """`field` names the limit: `rate`, `max_queued`, `max_devices` or `quota`."""
        super().__init__(message, field=field)
        self.retry_after = retry_after


class Unavailable(TTBenchError):
    """The service or its database cannot be reached."""

    status = 503
