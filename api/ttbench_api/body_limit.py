"""A bound on every request's body, enforced as it arrives."""

from fastapi import HTTPException, Request
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

DEFAULT_BYTES = 2**20
_KEY = "ttbench.body_limit"


def allow_body(request: Request, limit: int) -> None:
    """Raise the bound for this request. Call it before reading `request.stream()`."""
    request.scope[_KEY][0] = limit


class BodyLimit:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        limit = scope[_KEY] = [DEFAULT_BYTES]  # a list, so that copies of the scope share it
        declared = int(Headers(scope=scope).get("content-length", 0))
        received = 0

        async def bounded() -> Message:
            nonlocal received
            _require_within(declared, limit[0])
            message = await receive()
            received += len(message.get("body", b""))
            _require_within(received, limit[0])
            return message

        await self._app(scope, bounded, send)


def _require_within(size: int, limit: int) -> None:
    if size > limit:
        # FastAPI would turn any other error in reading a body into a 400.
        raise HTTPException(413, f"the body is larger than the limit of {limit:,} bytes")
