"""Requests generated from the OpenAPI description, valid and not, never cause a 5xx."""

import subprocess
import sys

import pytest

from tests.support.queue import CASE, Queue

# Left to themselves, some requests would wait for an hour, and others revoke the token in use.
CONFIG = """
[[operations]]
include-operation-id = ["get_job", "job_output"]
parameters = { "query.wait" = 0 }

[[operations]]
include-operation-id = "job_events"
parameters = { "path.id" = 1 }

[[operations]]
include-operation-id = ["change_user", "disable_user", "add_token", "revoke_token", "revoke_tokens"]
parameters = { "path.name" = "bob" }
"""


@pytest.mark.timeout(900)  # thousands of requests, beside other tests
def test_no_generated_request_causes_a_server_error(service, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    service.add_user("bob")
    queue = Queue(service.database)
    post = queue.add_device()
    for _ in range(2):
        queue.submit("admin", cases=[CASE])
        queue.finish(post, queue.claim(post))
    # Every boundary value is tried once, on the database that is stricter about types.
    strict = service.database.engine.dialect.name == "postgresql"
    phases = "examples,coverage,fuzzing" if strict else "examples,fuzzing"
    run = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {service.token}"),
            *("--checks", "not_a_server_error", "--phases", phases),
            *("--max-examples", "10", "--seed", "1", "--generation-database", "none"),
            *("--suppress-health-check", "all", "--request-timeout", "60"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-9000:] + run.stderr[-2000:]
    assert service.client.me().admin, "the run revoked its own token, and so tested little"
