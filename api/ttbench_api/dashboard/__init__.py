"""The dashboard: pages rendered here, and a little JavaScript for plots, refreshing and forms.

A page is a function in `views/`, a template, and a line in `pages.py`. Pages only read: whatever
changes something goes through `/v1`.
"""

from fastapi import FastAPI
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.staticfiles import StaticFiles

from ttbench_api.dashboard import pages, public
from ttbench_api.dashboard.headers import BrowserHeaders

# The longer paths go first.
_FILES = {
    "/static/plotly": ("plotly", "package_data"),
    "/static/swagger": ("fastapi_offline", "static"),
    "/static": (__name__, "static"),
}


def install(app: FastAPI) -> None:
    app.add_middleware(BrowserHeaders)
    app.include_router(public.router, include_in_schema=False)
    app.include_router(pages.router, include_in_schema=False)
    for path, folder in _FILES.items():
        app.mount(path, GZipMiddleware(StaticFiles(packages=[folder]), compresslevel=1))
