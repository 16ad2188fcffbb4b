"""Running the job of `ttbench spatter`, and reporting on it."""

from concurrent.futures import ThreadPoolExecutor

from ttbench.client import Client
from ttbench.errors import InvalidInput
from ttbench.models.files import Source
from ttbench.models.jobs import Job, JobRequest
from ttbench.spatter.invocation import Invocation
from ttbench.spatter.report import note_lines, table_lines
from ttbench_cli.job_tables import follow
from ttbench_cli.service import connect, devices_to_start
from ttbench_cli.sources import read_requirements, send_requirements
from ttbench_cli.terminal import complain, print_json, say


def run_and_report(run: Invocation) -> int:
    """Return the exit status."""
    for warning in [*run.warnings, *run.suite.warnings]:
        complain(f"warning: {warning}")
    request, requirements = run.request, read_requirements(run.requirements)
    with connect(start_devices=devices_to_start(request.target)) as client:
        if requirements:
            source = Source(requirements=send_requirements(client, requirements))
            request = request.model_copy(update={"source": source})
        job = _run(client, request)
        results = {result.case: result for result in client.results(job_id=job.id)}
    if run.as_json:
        print_json([results[case] for case in sorted(results)])
    elif results:
        for line in table_lines(run, results):
            say(line)
    for line in note_lines(run, results) if results else []:
        complain(line)
    if job.state != "succeeded":
        complain(f"error: job {job.id} {job.state}" + (f": {job.error}" if job.error else ""))
    return int(job.state != "succeeded")


def _run(client: Client, request: JobRequest) -> Job:
    body = request.model_dump(exclude={"cases"}) | {"cases": request.cases}
    # On a thread, as Ctrl-C in the middle of submitting would lose the id of a job that then runs.
    with ThreadPoolExecutor(1) as pool:
        submitted = pool.submit(client.submit, body)
        try:
            return follow(client, submitted.result())
        except KeyboardInterrupt:
            complain(f"job {client.cancel(submitted.result().id).id} is cancelled")
            raise
        except InvalidInput as refusal:
            if refusal.field == "target" and request.target.device is None:
                raise InvalidInput(f"{refusal} Only --device selects a simulator.") from None
            raise
