"""Requests generated from the OpenAPI description, valid and not, never cause a 5xx."""

import subprocess
import sys

from tests.support.queue import CASE, Queue


def test_no_generated_request_causes_a_server_error(service, tmp_path):
    queue = Queue(service.database)
    post = queue.add_device()
    for _ in range(2):
        queue.submit("admin", cases=[CASE])
        queue.finish(post, queue.claim(post))
    run = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {service.token}"),
            *("--checks", "not_a_server_error", "--phases", "examples,coverage,fuzzing"),
            *("--max-examples", "10", "--seed", "1", "--generation-database", "none"),
            *("--suppress-health-check", "all", "--request-timeout", "60"),
            # These wait for as long as they are told to, or would revoke the token in use.
            *("--exclude-operation-id-regex", "^(get_job|job_events)$"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr[-2000:]
    assert service.client.me().admin, "the run revoked its own token, and so tested little"
