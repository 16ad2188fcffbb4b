"""Every error as an RFC 9457 problem, or as a page for a browser that asked for one."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Depends, FastAPI, Request, Response, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ttbench.errors import InvalidInput, LimitReached, TTBenchError, Unauthorized, Unavailable
from ttbench.text import printable
from ttbench.validation import invalid_input, refuse_unknown
from ttbench_api.dashboard.rendering import render

MEDIA_TYPE = "application/problem+json"
_MAX_DETAIL = 4000
_API_PATHS = ("/v1/", "/healthz", "/readyz", "/metrics", "/openapi.json")
_NOT_QUERY = (params.Path, params.Header, params.Cookie)


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = Field(default=None, description="The input at fault: `cases[2].count`")


_CONTENT = {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}
RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "A fault in the request", "content": _CONTENT},
    503: {"description": "The database is unavailable", "content": _CONTENT},
}


def install(app: FastAPI) -> None:
    """Call it before routes are added."""
    app.router.dependencies.append(Depends(_refuse_unknown_parameters))

    @app.exception_handler(TTBenchError)
    async def ours(request: Request, error: TTBenchError) -> Response:
        return _response(request, error.status, str(error), error.field, _headers(error))

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        # The first step of a location is where the input came: body, query, path or header.
        complaints = [{**each, "loc": each["loc"][1:]} for each in error.errors()]
        if complaints[0]["type"] == "json_invalid":
            return await ours(request, InvalidInput("the body is not valid JSON"))
        return await ours(request, invalid_input(complaints))

    @app.exception_handler(HTTPException)
    async def starlettes(request: Request, error: HTTPException) -> Response:
        return _response(request, error.status_code, error.detail, None, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def hung_up(request: Request, _error: ClientDisconnect) -> Response:
        return _response(request, 400, "the body was cut short")

    @app.exception_handler(Exception)
    async def unexpected(request: Request, _error: Exception) -> Response:
        return _response(request, 500, "a fault in ttbench: the API's log has the details")


async def _refuse_unknown_parameters(request: Request) -> None:
    """A list is a GET that takes a query. One job's takes only `wait`, and selects nothing."""
    if request.method == "GET" and request.query_params:
        fields = get_flat_params(request.scope["route"].dependant)
        known = {field.alias for field in fields if not isinstance(field.field_info, _NOT_QUERY)}
        if known - {"wait"}:
            refuse_unknown(request.query_params, known)


def _headers(error: TTBenchError) -> dict[str, str]:
    if isinstance(error, LimitReached):
        return {"Retry-After": str(error.retry_after)}
    if isinstance(error, Unavailable):
        return {"Retry-After": "1"}
    return {"WWW-Authenticate": "Bearer"} if isinstance(error, Unauthorized) else {}


def _response(
    request: Request,
    status: int,
    detail: str,
    field: str | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    problem = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        detail=printable(detail[:_MAX_DETAIL]),
        field=field and printable(field[:_MAX_DETAIL]),
    )
    if _wants_page(request):
        page = render(request, "problem.html", {"error": problem})
        page.headers.update(headers or {})
        return page
    return JSONResponse(problem.model_dump(), status, headers, media_type=MEDIA_TYPE)


def _wants_page(request: Request) -> bool:
    from_browser = request.method == "GET" and "text/html" in request.headers.get("accept", "")
    return from_browser and not request.scope["path"].startswith(_API_PATHS)
