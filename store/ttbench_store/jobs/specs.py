"""A job's spec: what was submitted, in a form that can be submitted again."""

from pathlib import Path
from typing import Any

from pydantic_core import to_json

from ttbench import arrays
from ttbench.errors import NotFound
from ttbench.models.experiments import KIND as EXPERIMENT
from ttbench.models.experiments import SIDES
from ttbench.models.leases import KIND as LEASE
from ttbench_store.database import Database, Session
from ttbench_store.jobs import service as jobs
from ttbench_store.jobs import storage
from ttbench_store.results.exporting import with_arrays


def spec_of(session: Session, job_id: int) -> dict[str, Any]:
    """Long patterns are still digests. A child's spec is its parent's, for its own device."""
    if (request := jobs.request_of(session, job_id)) is None:
        raise NotFound(f"job {job_id} is older than the service's record of what was submitted")
    if request.kind == LEASE:
        raise NotFound(f"job {job_id} is a lease, which has no spec: use `ttbench shell` again")
    spec = {"kind": request.kind} | request.model_dump(exclude_defaults=True)
    if request.kind == EXPERIMENT:  # its sides are kept as its cases, and its settings as options
        sides = dict(zip(SIDES, request.cases, strict=True))
        own = {key: spec[key] for key in ("kind", "labels", "priority") if key in spec}
        spec = own | sides | request.options
    if (job := jobs.get(session, job_id)).parent_id:
        spec["target"] = {"device": job.device, "runtime": job.runtime}
    if not storage.has_blobs(session, long_patterns(spec)):
        raise NotFound(f"job {job_id} listed a long pattern that no result kept: submit its file")
    return spec


def long_patterns(spec: dict[str, Any]) -> set[str]:
    return {digest for case in _listing(spec) for digest in arrays.references(case).values()}


def write(database: Database, spec: dict[str, Any], path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(with_arrays(database, to_json(spec), _listing(spec)))


def _listing(spec: dict[str, Any]) -> list[dict[str, Any]]:
    if spec["kind"] == EXPERIMENT:
        return [case for side in SIDES for case in _listing(spec[side])]
    return spec["cases"] if spec["kind"] == "spatter" else []
