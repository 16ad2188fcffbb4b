"""Turning a template into a response. Every value is escaped."""

from typing import Any
from urllib.parse import urlencode, urlsplit

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from ttbench.experiments import report as findings
from ttbench.history import report
from ttbench.profiles import report as words
from ttbench.text import in_order
from ttbench_api.dashboard import filters, formatting

_templates = Environment(
    loader=PackageLoader("ttbench_api.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    formatting=formatting,
    report=report,
    findings=findings,
    words=words,
    fields=filters.FIELDS,
    percentage=filters.percentage,
)


def render(request: Request, template: str, context: dict[str, Any] | None = None) -> HTMLResponse:
    query = request.query_params

    def query_with(**changes: object) -> str:
        """This page's query with some parameters set, or dropped where they are None."""
        kept = [(name, value) for name, value in query.multi_items() if name not in changes]
        return "?" + urlencode([pair for pair in [*kept, *changes.items()] if pair[1]])

    issuer = request.app.state.settings.oidc_issuer
    values = {
        "provider": issuer and urlsplit(issuer).hostname,
        "caller": None,
        "error": None,
        "path": request.scope["path"],
        "query": query,
        "parameters": filters.given(query),
        "query_with": query_with,
        "filtered": any(query.values()),
        **(context or {}),
    }
    return HTMLResponse(
        in_order(_templates.get_template(template).render(values)),
        values["error"].status if values["error"] else 200,
        {"Cache-Control": "no-store"},
    )
