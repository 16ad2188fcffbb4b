"""The pages behind the login: which view and template serve each path."""

from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from ttbench.errors import TTBenchError, Unauthorized
from ttbench.models.users import User
from ttbench_api.auth import Bearer, authenticate
from ttbench_api.dashboard import filters
from ttbench_api.dashboard.rendering import render
from ttbench_api.dashboard.views import (
    admin,
    bisections,
    compare,
    jobs,
    overview,
    profiles,
    schedules,
    series,
    stride,
    submit,
    topology,
    usage,
    webhooks,
)
from ttbench_api.dependencies import Store
from ttbench_store.database import Database

View = Callable[[Database, filters.Parameters], dict[str, Any]]  # gives a template's values
PersonalView = Callable[[Database, filters.Parameters, User], dict[str, Any]]

router = APIRouter()


def _add_page(path: str, view: View, template: str) -> None:
    _add_personal_page(path, lambda database, given, _caller: view(database, given), template)


def _add_personal_page(path: str, view: PersonalView, template: str) -> None:
    @router.get(path, name=template)
    async def page(request: Request, database: Store, bearer: Bearer) -> Response:
        context: dict[str, Any] = {}
        try:
            context["caller"] = caller = await authenticate(request, database, bearer)
            context |= await run_in_threadpool(view, database, _parameters(request), caller)
        except Unauthorized:
            return _to_login(request)
        except TTBenchError as error:  # shown under the page's form, which keeps what was typed
            context["error"] = error
        return await run_in_threadpool(render, request, template, context)


def _parameters(request: Request) -> filters.Parameters:
    in_path = {name: [value] for name, value in request.path_params.items()}
    return filters.given(request.query_params) | in_path


def _to_login(request: Request) -> Response:
    here = quote(request.scope["path"])
    if request.query_params:
        here += f"?{request.query_params}"
    return RedirectResponse("/login" if here == "/" else f"/login?{urlencode({'next': here})}", 303)


_add_page("/", overview.show, "overview.html")
_add_page("/jobs", jobs.show_all, "jobs.html")
_add_personal_page("/jobs/{job_id}", jobs.show_one, "job.html")
_add_page("/bisections", bisections.show_all, "bisections.html")
_add_page("/bisections/{bisection_id}", bisections.show_one, "bisection.html")
_add_page("/schedules", schedules.show_all, "schedules.html")
_add_page("/series", series.show_all, "series_list.html")
_add_page("/series/{series}", series.show_one, "series.html")
_add_page("/changes", series.show_changes, "changes.html")
_add_page("/compare", compare.show, "compare.html")
_add_page("/profiles", profiles.show_all, "profiles.html")
_add_page("/profiles/compare", profiles.show_two, "profile_pair.html")
_add_page("/profiles/{result_id}", profiles.show_one, "profile.html")
_add_page("/profiles/{result_id}/ops/{number}", profiles.show_op, "profile_op.html")
_add_page("/stride", stride.show, "stride.html")
_add_page("/topology", topology.show, "topology.html")
_add_page("/usage", usage.show, "usage.html")
_add_page("/submit", submit.show, "submit.html")
_add_personal_page("/webhooks", webhooks.show, "webhooks.html")
_add_page("/approve", lambda _database, _given: {}, "approve.html")
_add_personal_page("/admin", admin.show_users, "admin_users.html")
_add_personal_page("/admin/devices", admin.show_devices, "admin_devices.html")
_add_personal_page("/admin/audit", admin.show_audit, "admin_audit.html")
