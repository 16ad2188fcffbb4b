"""The Python client."""

import json
import math
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeVar
from urllib.parse import quote

from ttbench.client.history import Results
from ttbench.client.http import Connection
from ttbench.command.checkout import read_checkout
from ttbench.command.files import (
    Hashed,
    bytes_to_send,
    chunks_to_send,
    in_batches,
    manifest_of,
    pack_chunks,
)
from ttbench.errors import InvalidInput, LimitReached, NotFound, Unavailable
from ttbench.history.lines import spell_option
from ttbench.models.bisections import Bisection
from ttbench.models.devices import Device
from ttbench.models.experiments import Experiment, Round
from ttbench.models.files import WHEEL_PREFIX, Artifact, FileUsage, Upload
from ttbench.models.history import (
    Change,
    ChangePage,
    Comparison,
    ImportReport,
    Mark,
    RetractReport,
    Series,
    SeriesHistory,
)
from ttbench.models.jobs import Check, Job, JobOutput, Output, QueueEntry
from ttbench.models.logins import LoginLink
from ttbench.models.notifications import Delivery, IssuedWebhook, Webhook
from ttbench.models.ops import OpInfo
from ttbench.models.profiles import (
    MAX_OPS_A_PAGE,
    OpDetail,
    Profile,
    ProfileComparison,
    ProfileImport,
)
from ttbench.models.results import Result
from ttbench.models.schedules import Firing, Schedule, Side
from ttbench.models.topology import Topology
from ttbench.models.users import AuditEntry, IssuedToken, Token, User

__all__ = ["Client"]

JobData = dict[str, Any] | list[Any]
JobBody = JobData | bytes
Progress = Callable[[int, int, int], None]
_Paged = TypeVar("_Paged", Profile, ProfileComparison)

_LONG_POLL_S = 30
_OUTAGE_S = 60
_JSON = {"Content-Type": "application/json"}
_BINARY = {"Content-Type": "application/octet-stream"}


class Client(Connection):
    """A connection to a ttbench service. Calls raise the errors of `ttbench.errors`.

    with Client() as client:
        job = client.wait(client.submit([{"pattern": "UNIFORM:8:1"}]).id)
        for result in client.results(job_id=job.id):
            print(result.verified, result.bandwidth_mb_s)

    `filters` are those of `GET /results`, with `labels` and `options` as dictionaries. With
    `include_all`, a list also has the kinds, units and backends that older programs lack.
    """

    # Jobs

    def submit(
        self, body: JobBody, *, idempotency_key: str | None = None, retry: bool = False
    ) -> Job:
        """Queue a job or a bare Spatter suite, given as data or as the bytes of its JSON. With
        `retry`, an outage of a minute is ridden out, and the job is still queued only once."""
        key = idempotency_key or (str(uuid.uuid4()) if retry else None)
        headers = {**_JSON, **({"Idempotency-Key": key.encode()} if key else {})}
        if retry:
            return Job.model_validate_json(self._post_again("/jobs", _encode(body), headers))
        reply = self._request("POST", "/jobs", content=_encode(body), headers=headers)
        return Job.model_validate_json(reply.content)

    def check(self, body: JobBody) -> Check:
        """What the job would need. Nothing is run."""
        reply = self._request("POST", "/check", content=_encode(body), headers=_JSON)
        return Check.model_validate_json(reply.content)

    def job(self, job_id: int, *, wait: float | None = None) -> Job:
        """The job as it is when it ends or after `wait` seconds, whichever is first."""
        patience = {"timeout": wait + _LONG_POLL_S} if wait else {}
        reply = self._request("GET", f"/jobs/{job_id}", {"wait": wait}, **patience)
        return Job.model_validate_json(reply.content)

    def jobs(
        self,
        *,
        user: str | None = None,
        state: str | None = None,
        kind: str | None = None,
        device: str | None = None,
        labels: Mapping[str, str] | None = None,
        limit: int | None = None,
        places: bool = False,
    ) -> Iterator[Job]:
        """The jobs that meet every condition given, newest first. With `places`, each that waits
        has its place and estimates in `queue`."""
        pairs = [f"{key}={value}" for key, value in (labels or {}).items()]
        wanted = {"user": user, "state": state, "kind": kind, "device": device, "label": pairs}
        return self._items(Job, "/jobs", {**wanted, "places": places or None}, limit)

    def queue(self, *, limit: int | None = None) -> Iterator[QueueEntry]:
        """Waiting jobs, the next to start first."""
        return self._items(QueueEntry, "/queue", {}, limit)

    def wait(self, job_id: int, *, timeout: float | None = None) -> Job:
        """The job once it has ended, or `TimeoutError`. An outage of a minute is ridden out."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        outage = _Outage()
        while True:
            left = max(deadline - time.monotonic(), 0)
            try:
                job = self.job(job_id, wait=min(left, _LONG_POLL_S))
            except Unavailable as error:
                outage.wait_or_raise(error, deadline)
                continue
            outage = _Outage()
            if job.ended:
                return job
            if not left:
                raise TimeoutError(f"job {job_id} is still {job.state}")

    def events(self, job_id: int) -> Iterator[Job]:
        """The job now and at each change, until it ends. An outage of a minute is ridden out."""
        outage = _Outage()
        while True:
            try:
                with self._stream("GET", f"/jobs/{job_id}/events") as reply:
                    for line in _lines(reply.iter_bytes()):
                        outage = _Outage()
                        if line.startswith(b"data:"):
                            yield (job := Job.model_validate_json(line.removeprefix(b"data:")))
                            if job.ended:
                                return
            except LimitReached as limit:
                time.sleep(limit.retry_after)
            except Unavailable as error:
                outage.wait_or_raise(error)

    def cancel(self, job_id: int) -> Job:
        """A running job stays `running`, with `cancel_requested`, until its worker stops it."""
        return Job.model_validate_json(self._request("POST", f"/jobs/{job_id}/cancel").content)

    def log(self, job_id: int) -> str:
        return self._request("GET", f"/jobs/{job_id}/log").text

    def output(self, job_id: int, *, after: int = 0) -> Iterator[Output]:
        """The job's log, in pieces as it comes, until the job ends. `after` is a piece's id."""
        outage = _Outage()
        while True:
            query = {"after": after, "wait": _LONG_POLL_S}
            try:
                reply = self._request("GET", f"/jobs/{job_id}/output", query)
            except Unavailable as error:
                outage.wait_or_raise(error)
                continue
            news, outage = JobOutput.model_validate_json(reply.content), _Outage()
            if news.items:
                yield from news.items
                after = news.items[-1].id
            elif news.job.ended:
                return

    def spec(self, job_id: int) -> dict[str, Any]:
        """The job as it was submitted, in the form that `submit` takes."""
        spec: dict[str, Any] = self._request("GET", f"/jobs/{job_id}/spec").json()
        return spec

    def rerun(self, job_id: int) -> Job:
        return Job.model_validate_json(self._request("POST", f"/jobs/{job_id}/rerun").content)

    # Experiments

    def submit_experiment(
        self, base: JobData, head: JobData, *, retry: bool = False, **settings: Any
    ) -> Experiment:
        """Queue two jobs to take turns on one chip. `settings` are `threshold`, `max_rounds`,
        `max_time_s`, `metrics`, `labels` and `priority`. `retry` is as for `submit`."""
        body = _encode({"base": base, "head": head, **settings})
        if retry:
            headers = {**_JSON, "Idempotency-Key": str(uuid.uuid4())}
            return Experiment.model_validate_json(self._post_again("/experiments", body, headers))
        reply = self._request("POST", "/experiments", content=body, headers=_JSON)
        return Experiment.model_validate_json(reply.content)

    def experiment(self, job_id: int, *, wait: float | None = None) -> Experiment:
        """As it is when it ends or after `wait` seconds. `wait` and `cancel` take its id too."""
        patience = {"timeout": wait + _LONG_POLL_S} if wait else {}
        reply = self._request("GET", f"/experiments/{job_id}", {"wait": wait}, **patience)
        return Experiment.model_validate_json(reply.content)

    def rounds(self, job_id: int, metric: str) -> list[Round]:
        """An experiment's pairs of one metric, in the order in which they ran."""
        reply = self._request("GET", f"/experiments/{job_id}/rounds", {"metric": metric})
        return list(map(Round.model_validate, reply.json()["items"]))

    # Bisections

    def submit_bisection(
        self,
        jobs: Iterable[JobData],
        *,
        idempotency_key: str | None = None,
        retry: bool = False,
        **settings: Any,
    ) -> Bisection:
        """Have the service find the job, in order from good to bad, at which something changed.
        `settings` are those of `submit_experiment`, and `budget_s`."""
        body = _encode({"jobs": list(jobs), **settings})
        key = idempotency_key or (str(uuid.uuid4()) if retry else None)
        headers = {**_JSON, **({"Idempotency-Key": key.encode()} if key else {})}
        if retry:
            return Bisection.model_validate_json(self._post_again("/bisections", body, headers))
        reply = self._request("POST", "/bisections", content=body, headers=headers)
        return Bisection.model_validate_json(reply.content)

    def bisection(self, bisection_id: int, *, wait: float | None = None) -> Bisection:
        """As it is when it ends or after `wait` seconds, whichever is first."""
        patience = {"timeout": wait + _LONG_POLL_S} if wait else {}
        reply = self._request("GET", f"/bisections/{bisection_id}", {"wait": wait}, **patience)
        return Bisection.model_validate_json(reply.content)

    def bisections(
        self, *, user: str | None = None, limit: int | None = None
    ) -> Iterator[Bisection]:
        """Newest first, and without their `experiments`."""
        return self._items(Bisection, "/bisections", {"user": user}, limit)

    def cancel_bisection(self, bisection_id: int) -> Bisection:
        """It ends at once, with the suspects that are left. Its experiment is cancelled too."""
        reply = self._request("POST", f"/bisections/{bisection_id}/cancel")
        return Bisection.model_validate_json(reply.content)

    # Schedules. A name means the caller's own schedule, else the only one so named. `user` says
    # whose is meant.

    def add_schedule(self, name: str, cron: str, job: JobData, **settings: Any) -> Schedule:
        """Store a job to be submitted at set times. `settings` are `timezone`, `explain` and
        `budget_s`."""
        body = {"name": name, "cron": cron, "job": job, **settings}
        return Schedule.model_validate_json(self._request("POST", "/schedules", json=body).content)

    def update_schedule(
        self, name: str, job: JobData | None = None, *, user: str | None = None, **settings: Any
    ) -> Schedule:
        """A new job becomes a side. `settings` are those of `add_schedule`, `cron` and `force`."""
        reply = self._request(
            "PATCH", _schedule(name), {"user": user}, json={"job": job, **settings}
        )
        return Schedule.model_validate_json(reply.content)

    def schedules(self, *, user: str | None = None) -> list[Schedule]:
        return list(self._items(Schedule, "/schedules", {"user": user}))

    def schedule(self, name: str, *, user: str | None = None) -> Schedule:
        reply = self._request("GET", _schedule(name), {"user": user})
        return Schedule.model_validate_json(reply.content)

    def schedule_spec(self, name: str, *, user: str | None = None) -> dict[str, Any]:
        """The job that it runs, in the form that `submit` takes."""
        spec: dict[str, Any] = self._request("GET", _schedule(name, "/spec"), {"user": user}).json()
        return spec

    def schedule_sides(
        self, name: str, *, user: str | None = None, limit: int | None = None
    ) -> Iterator[Side]:
        """The kept versions of its job, the last to arrive first."""
        return self._items(Side, _schedule(name, "/sides"), {"user": user}, limit)

    def firings(
        self, name: str, *, user: str | None = None, limit: int | None = None
    ) -> Iterator[Firing]:
        """Newest first, with those that were skipped or refused."""
        return self._items(Firing, _schedule(name, "/firings"), {"user": user}, limit)

    def pause_schedule(self, name: str, *, user: str | None = None) -> Schedule:
        reply = self._request("POST", _schedule(name, "/pause"), {"user": user})
        return Schedule.model_validate_json(reply.content)

    def resume_schedule(self, name: str, *, user: str | None = None) -> Schedule:
        reply = self._request("POST", _schedule(name, "/resume"), {"user": user})
        return Schedule.model_validate_json(reply.content)

    def run_schedule(self, name: str, *, user: str | None = None) -> Job:
        """Submit its job now, even if it is paused or its last job still waits."""
        reply = self._request("POST", _schedule(name, "/run"), {"user": user})
        return Job.model_validate_json(reply.content)

    def remove_schedule(self, name: str, *, user: str | None = None) -> None:
        self._request("DELETE", _schedule(name), {"user": user})

    # Files

    def upload(
        self,
        files: os.PathLike[str] | str | Mapping[str, Path],
        progress: Progress | None = None,
        *,
        hashed: Hashed | None = None,
    ) -> str:
        """Send what the service lacks of a folder, as `ttbench run` does, or of files by the names
        that a job is to see. Returns the digest that `source.files` takes.

        `progress` is told the number of files to send, the bytes sent, and the bytes in all.
        Uploads that share one dictionary as `hashed` read the files that they have in common once.
        """
        self.me()  # a service that is not there at all is no outage to ride out
        paths = files if isinstance(files, Mapping) else read_checkout(Path(files)).files
        manifest = manifest_of(paths, hashed)
        listing = manifest.model_dump_json(exclude_defaults=True).encode()
        while True:
            reply = self._post_again("/files", listing, _JSON)
            if (answer := Upload.model_validate_json(reply)).digest:
                return answer.digest
            missing = set(answer.missing)
            changed = [
                (f, paths[f.path]) for f in manifest.files if not missing.isdisjoint(f.chunks)
            ]
            sent, total = 0, bytes_to_send(changed, missing)
            report = partial(progress or (lambda *_: None), len(changed))
            report(sent, total)
            for batch in in_batches(chunks_to_send(changed, missing)):
                self._post_again("/files/chunks", pack_chunks(batch), _BINARY)
                report(sent := sent + sum(map(len, batch)), total)

    def upload_wheel(self, wheel: os.PathLike[str] | str, progress: Progress | None = None) -> str:
        """Send a wheel. Returns the requirement that stands for it in `source.requirements`."""
        path = Path(wheel)
        return WHEEL_PREFIX + self.upload({path.name: path.resolve()}, progress)

    def file_usage(self) -> FileUsage:
        return FileUsage.model_validate_json(self._request("GET", "/files").content)

    def delete_files(self) -> None:
        """Delete this user's uploads and artifacts, but for those that their schedules run."""
        self._request("DELETE", "/files")

    def artifacts(self, job_id: int) -> list[Artifact]:
        """What the job's commands left in `$TTBENCH_OUT`."""
        return list(self._items(Artifact, f"/jobs/{job_id}/artifacts", {}))

    def download(self, artifact: Artifact, path: os.PathLike[str] | str) -> None:
        """Write an artifact to that path, making its folder if need be."""
        route, file = f"/jobs/{artifact.job_id}/artifacts/{artifact.case}", Path(path)
        while True:
            try:
                with self._stream("GET", route, {"path": artifact.path}) as reply:
                    file.parent.mkdir(parents=True, exist_ok=True)
                    with file.open("wb") as written:
                        written.writelines(reply.iter_bytes())
                return
            except LimitReached as limit:
                time.sleep(limit.retry_after)

    def _post_again(self, route: str, body: bytes, headers: Mapping[str, object]) -> bytes:
        """For a request that does no harm twice. An outage of a minute is ridden out."""
        outage = _Outage()
        while True:
            try:
                return self._request("POST", route, content=body, headers=headers).content
            except Unavailable as error:
                outage.wait_or_raise(error)

    # Results and their history

    def results(
        self, *, limit: int | None = None, include_all: bool = False, **filters: Any
    ) -> Results:
        return Results(self._items(Result, "/results", _query(filters, include_all), limit))

    def labels(self) -> dict[str, list[str]]:
        """The values that results have for each label."""
        known: dict[str, list[str]] = self._request("GET", "/labels").json()
        return known

    def retract(
        self,
        result_ids: Iterable[int] = (),
        *,
        job_id: int | None = None,
        note: str = "",
        undo: bool = False,
    ) -> RetractReport:
        """Take results, or a job's, out of every line, comparison and flag. They stay stored."""
        body = {"result_ids": list(result_ids), "job_id": job_id, "note": note, "undo": undo}
        response = self._request("POST", "/retractions", json=body)
        return RetractReport.model_validate_json(response.content)

    def series(
        self, *, limit: int | None = None, include_all: bool = False, **filters: Any
    ) -> Iterator[Series]:
        """The series that have a matching result, those that grew last first."""
        return self._items(Series, "/series", _query(filters, include_all), limit)

    def history(self, series: str, *, max_points: int = 1000, **filters: Any) -> SeriesHistory:
        """A series with its lines, points and changes. `line` takes the ids of some lines."""
        query = _query(filters) | {"max_points": max_points}
        response = self._request("GET", f"/series/{quote(series, safe='')}", query)
        return SeriesHistory.model_validate_json(response.content)

    def compare(
        self,
        base: int | str,
        head: int | str,
        *,
        threshold: float = 0.05,
        confidence: float = 0.95,
        across: bool = False,
    ) -> Comparison:
        """Each side is a job's id, `label:KEY=VALUE` or `previous`."""
        query = {"threshold": threshold, "confidence": confidence, "across": across}
        sides = {"base": base, "head": head, "include": "all"}  # a gate must miss no metric
        response = self._request("GET", "/compare", query | sides)
        return Comparison.model_validate_json(response.content)

    def changes(
        self,
        *,
        expected: bool | None = None,
        limit: int | None = None,
        include_all: bool = False,
        **filters: Any,
    ) -> Iterator[Change]:
        """Lasting steps, newest first, once the service has analysed the lines that grew."""
        query = _query(filters, include_all) | {"expected": expected}
        pending = math.inf
        while True:  # until none is left, or lines grow as fast as they are analysed
            response = self._request("GET", "/changes", query | {"limit": 1})
            before, pending = pending, ChangePage.model_validate_json(response.content).pending
            if not 0 < pending < before:
                return self._items(Change, "/changes", query, limit)

    def change(self, change_id: int) -> Change:
        return Change.model_validate_json(self._request("GET", f"/changes/{change_id}").content)

    def mark_change(self, change_id: int, note: str = "") -> Change:
        """Record that a change is expected, or add a note to one that is marked."""
        response = self._request("POST", f"/changes/{change_id}/expected", json={"note": note})
        return Change.model_validate_json(response.content)

    def mark_job(self, job_id: int, note: str = "") -> Mark:
        """Record that every change that starts at this job is expected."""
        response = self._request("POST", f"/jobs/{job_id}/expected", json={"note": note})
        return Mark.model_validate_json(response.content)

    def unmark_change(self, change_id: int) -> None:
        self._request("DELETE", f"/changes/{change_id}/expected")

    def unmark_job(self, job_id: int) -> None:
        self._request("DELETE", f"/jobs/{job_id}/expected")

    def export(
        self, *, format: Literal["jsonl", "csv"] = "jsonl", **filters: Any
    ) -> Iterator[bytes]:
        """The matching results, oldest first, as the chunks of a file."""
        with self._stream("GET", "/export", _query(filters) | {"format": format}) as response:
            yield from response.iter_bytes()

    def import_results(
        self, lines: bytes | os.PathLike[str] | BinaryIO | Iterable[bytes], *, as_me: bool = False
    ) -> ImportReport:
        """Import JSON Lines. Only an admin can keep other users' names; `as_me` replaces them."""
        if isinstance(lines, os.PathLike):
            with Path(lines).open("rb") as file:
                return self._import(file, {"as_me": as_me})
        return self._import(lines, {"as_me": as_me})

    def import_table(self, table: Iterable[str], suite: bytes, **origin: Any) -> ImportReport:
        """Import the lines that Spatter printed when it ran `suite`.

        `origin` may give `device`, `arch`, `card`, `backend`, `threads`, `created_at` and `labels`.
        """
        # It imports NumPy, which would slow the start of every command.
        from ttbench.history.spatter_table import TableOrigin, table_lines

        lines, warnings = table_lines(table, suite, TableOrigin(**origin))
        report = self._import(lines, {"undated": True})
        return report.model_copy(update={"warnings": warnings + report.warnings})

    def import_metrics(
        self,
        files: Iterable[str | os.PathLike[str]] | Mapping[str, Path],
        *,
        name: str,
        device: str | None = None,
        **origin: Any,
    ) -> ImportReport:
        """Import what benchmark programs wrote, each file as one result of the command `name`.

        A registered `device` gives the results its class. `origin` may give `arch`, `card`,
        `backend`, `created_at`, `labels`, `lower` and `higher`.
        """
        from ttbench.command.importing import Origin, uploads

        try:
            registered = self.device(device) if device else None
        except NotFound:
            registered = None
        named = files if isinstance(files, Mapping) else {str(file): Path(file) for file in files}
        given = Origin(name=name, device=device, registered=registered, **origin)
        to_send, warnings = uploads(named, given)
        total = ImportReport(added=0, duplicates=0, warnings=warnings)
        for upload in to_send:
            try:
                report = self._import(b"".join(upload.lines.values()), {"undated": upload.undated})
            except InvalidInput as error:
                raise InvalidInput(upload.naming_files(str(error))) from None
            total.added += report.added
            total.duplicates += report.duplicates
            total.warnings += [each for each in report.warnings if each not in total.warnings]
        return total

    def _import(self, lines: object, query: Mapping[str, bool]) -> ImportReport:
        headers = {"Content-Type": "application/jsonl"}
        response = self._request(
            "POST", "/import", query, content=lines, headers=headers, timeout=3600
        )
        return ImportReport.model_validate_json(response.content)

    # Profiles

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
        total, query = ProfileImport(added=0, duplicates=0), _query({"name": name, **origin})
        for where, data, warnings in read:
            reply = self._request("POST", "/profiles", query, content=data, headers=_BINARY)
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

    # Ops and the topology

    def ops(self) -> list[OpInfo]:
        """Every op that a job may name."""
        return [OpInfo.model_validate(op) for op in self._request("GET", "/ops").json()["items"]]

    def topology(self, cluster: str | None = None) -> Topology:
        """The chips and links of the cards, or of one of its `other_clusters`."""
        response = self._request("GET", "/topology", {"cluster": cluster})
        return Topology.model_validate(response.json())

    def cluster_descriptor(self, cluster: str | None = None) -> str:
        """The topology as YAML that a mock worker can open."""
        return self._request("GET", "/topology.yaml", {"cluster": cluster}).text

    def set_topology(self, descriptor: str | bytes) -> Topology:
        """Describe the cards by this YAML, in place of what workers report. Admins only."""
        headers = {"Content-Type": "application/yaml"}
        response = self._request("PUT", "/topology", content=descriptor, headers=headers)
        return Topology.model_validate(response.json())

    def unset_topology(self) -> None:
        """Go back to what workers report. Admins only."""
        self._request("DELETE", "/topology")

    # Devices and users

    def devices(self) -> list[Device]:
        return list(self._items(Device, "/devices", {}))

    def device(self, name: str) -> Device:
        """By its name, or by a SPEC that only one device has."""
        return self._device("GET", name)

    def reserve_device(self, name: str, seconds: float) -> Device:
        """The device is yours once its `reservation.since` is set. Its `warnings` say if you got
        less time than you asked for."""
        return self._device("POST", name, "/reserve", json={"seconds": seconds})

    def release_device(self, name: str) -> Device:
        return self._device("POST", name, "/release")

    def drain_device(self, name: str) -> Device:
        return self._device("POST", name, "/drain")

    def resume_device(self, name: str) -> Device:
        return self._device("POST", name, "/resume")

    def remove_device(self, name: str) -> None:
        self._request("DELETE", f"/devices/{_segment(name)}")

    def me(self) -> User:
        return User.model_validate_json(self._request("GET", "/me").content)

    def users(self) -> list[User]:
        return list(self._items(User, "/users", {}))

    def add_user(self, name: str, **settings: Any) -> IssuedToken:
        """`settings` are `admin`, `commands`, `weight`, `max_queued` and `max_devices`."""
        reply = self._request("POST", "/users", json={"name": name, **settings})
        return IssuedToken.model_validate_json(reply.content)

    def change_user(self, name: str, **settings: Any) -> User:
        reply = self._request("PATCH", f"/users/{_segment(name)}", json=settings)
        return User.model_validate_json(reply.content)

    def disable_user(self, name: str) -> User:
        """End the user's jobs and reservations, and refuse their tokens. Their results stay."""
        reply = self._request("POST", f"/users/{_segment(name)}/disable")
        return User.model_validate_json(reply.content)

    def enable_user(self, name: str) -> User:
        reply = self._request("POST", f"/users/{_segment(name)}/enable")
        return User.model_validate_json(reply.content)

    def tokens(self, user: str) -> list[Token]:
        return list(self._items(Token, f"/users/{_segment(user)}/tokens", {}))

    def add_token(self, user: str, *, rotate: bool = False) -> IssuedToken:
        """With `rotate`, the user's other tokens stop working."""
        reply = self._request("POST", f"/users/{_segment(user)}/tokens", {"rotate": rotate})
        return IssuedToken.model_validate_json(reply.content)

    def revoke_tokens(self, user: str, token_id: int | None = None) -> None:
        """Revoke one of the user's tokens, or all."""
        which = "" if token_id is None else f"/{token_id}"
        self._request("DELETE", f"/users/{_segment(user)}/tokens{which}")

    def audit(self, *, limit: int | None = None) -> Iterator[AuditEntry]:
        return self._items(AuditEntry, "/audit", {}, limit)

    def _device(self, method: str, name: str, action: str = "", **request: Any) -> Device:
        reply = self._request(method, f"/devices/{_segment(name)}{action}", **request)
        return Device.model_validate_json(reply.content)

    def login_link(self) -> str:
        """A URL that logs a browser in as this user: once, and within 15 minutes."""
        reply = self._request("POST", "/login-links")
        return self.url + LoginLink.model_validate_json(reply.content).path

    # Webhooks

    def add_webhook(self, url: str, **settings: Any) -> IssuedWebhook:
        """`settings` are `events`, `format`, `branches`, `only_problems` and `name`."""
        body = _encode({"url": url, **settings})
        reply = self._request("POST", "/webhooks", content=body, headers=_JSON)
        return IssuedWebhook.model_validate_json(reply.content)

    def webhooks(self, *, user: str | None = None) -> list[Webhook]:
        """One's own, newest first. An admin may name another user."""
        return list(self._items(Webhook, "/webhooks", {"user": user}))

    def remove_webhook(self, webhook_id: int) -> None:
        self._request("DELETE", f"/webhooks/{webhook_id}")

    def test_webhook(self, webhook_id: int, *, wait: float = 40) -> Delivery:
        """Send a test message, and give its delivery when that ends or after `wait` seconds."""
        path, patience = f"/webhooks/{webhook_id}/test", wait + _LONG_POLL_S
        reply = self._request("POST", path, {"wait": wait}, timeout=patience)
        return Delivery.model_validate_json(reply.content)

    def deliveries(self, webhook_id: int, *, limit: int | None = None) -> Iterator[Delivery]:
        """A webhook's log, newest first."""
        return self._items(Delivery, f"/webhooks/{webhook_id}/deliveries", {}, limit)


class _Outage:
    def __init__(self) -> None:
        self._since: float | None = None

    def wait_or_raise(self, error: Unavailable, deadline: float = float("inf")) -> None:
        self._since = self._since or time.monotonic()
        if time.monotonic() > min(self._since + _OUTAGE_S, deadline):
            raise error
        time.sleep(0.5)


def _lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """httpx's `iter_lines` would also break at a U+2028 in someone's label."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from lines


def _encode(body: JobBody) -> bytes:
    return body if isinstance(body, bytes) else json.dumps(body, separators=(",", ":")).encode()


def _query(filters: Mapping[str, Any], include_all: bool = False) -> dict[str, Any]:
    query: dict[str, Any] = {"include": "all" if include_all else None, **filters}
    if labels := query.pop("labels", None):
        query["label"] = [f"{key}={value}" for key, value in labels.items()]
    if options := query.pop("options", None):
        query["option"] = [f"{key}={spell_option(value)}" for key, value in options.items()]
    return query


def _schedule(name: str, part: str = "") -> str:
    return f"/schedules/{_segment(name)}{part}"


def _segment(name: str) -> str:
    return quote(name, safe="", errors="surrogateescape").replace(".", "%2E")
