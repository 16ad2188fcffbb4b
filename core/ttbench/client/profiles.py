"""Profiles of models, op by op."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from ttbench.client.calls import BINARY, Calls, query_of
from ttbench.models.profiles import (
    MAX_OPS_A_PAGE,
    OpDetail,
    Profile,
    ProfileComparison,
    ProfileImport,
)
from ttbench.models.results import Result

_Paged = TypeVar("_Paged", Profile, ProfileComparison)


class ProfileCalls(Calls):
    def import_profiles(
        self,
        files: Iterable[str | os.PathLike[str]] | Mapping[str, Path],
        *,
        name: str,
        **origin: Any,
    ) -> ProfileImport:
        """Import per-op CSV files of tt-metal's profiler, each as one result. All are read here
        first, so a bad one adds nothing and only the ops travel.

        `origin` may give `device`, `card`, `arch`, `created_at` and `labels`.
        """
        from ttbench.profiles.importing import read_file
        from ttbench.profiles.rows import pack

        named = files if isinstance(files, Mapping) else {str(file): Path(file) for file in files}
        read = []
        for shown, path in named.items():
            rows, warnings = read_file(shown, path)
            read.append((f"{shown}: " * (len(named) > 1), pack(rows).data, warnings))
        total, query = ProfileImport(added=0, duplicates=0), query_of({"name": name, **origin})
        for where, data, warnings in read:
            reply = self._request("POST", "/profiles", query, content=data, headers=BINARY)
            report = ProfileImport.model_validate_json(reply.content)
            total.added += report.added
            total.duplicates += report.duplicates
            total.result_ids += report.result_ids
            total.warnings += [where + each for each in warnings + report.warnings]
        return total

    def profiles(self, *, name: str | None = None, limit: int | None = None) -> Iterator[Result]:
        """The results that have a profile, newest first."""
        return self._items(Result, "/profiles", {"name": name}, limit)

    def profile(self, result_id: int, *, limit: int | None = None, **selection: Any) -> Profile:
        """A result's profile, with up to `limit` of its ops. `selection` may give `signpost`,
        `replay`, `code` and `sort`."""
        return self._whole(Profile, "ops", f"/results/{result_id}/profile", selection, limit)

    def profile_op(self, result_id: int, number: int) -> OpDetail:
        """One op in full, with the op job that repeats it."""
        reply = self._request("GET", f"/results/{result_id}/profile/ops/{number}")
        return OpDetail.model_validate_json(reply.content)

    def compare_profiles(
        self, base: int, head: int, *, limit: int | None = None, **selection: Any
    ) -> ProfileComparison:
        """Two results' profiles side by side, with up to `limit` pairs of ops. `selection` is as
        for `profile`."""
        path, query = f"/results/{head}/profile/compare", {"base": base, **selection}
        return self._whole(ProfileComparison, "pairs", path, query, limit)

    def _whole(
        self, model: type[_Paged], key: str, path: str, query: Mapping[str, Any], limit: int | None
    ) -> _Paged:
        """The reply, with the later pages of its list `key` added to the first."""
        items: list[Any] = []
        while True:
            size = MAX_OPS_A_PAGE if limit is None else min(limit - len(items), MAX_OPS_A_PAGE)
            page = {"offset": query.get("offset", 0) + len(items), "limit": size}
            found = model.model_validate_json(self._request("GET", path, {**query, **page}).content)
            items += getattr(found, key)
            if len(items) == limit or page["offset"] + size >= found.matching:
                return found.model_copy(update={key: items})
