"""Users' files and commands, put through the store as a client and a worker would put them."""

import hashlib

from ttbench.models.files import File, Manifest
from ttbench_store import attempts, files
from ttbench_store.attempts import Ending
from ttbench_worker.commands.runners import CommandOutcome
from ttbench_worker.measurement import measurement


def digest(data):
    return hashlib.sha256(data).hexdigest()


def manifest(contents):
    """Of files that have one chunk each."""
    return Manifest(files=[File(path=path, chunks=[digest(contents[path])]) for path in contents])


def upload(queue, user, contents, quota=None):
    queue.write(files.add_chunks, user, contents.values(), quota)
    return queue.write(files.add_manifest, user, manifest(contents), quota).digest


def command(source=None, *, env=None, **job):
    case = {"argv": ["python", "bench.py"], "env": env or {}}
    return {"kind": "command", "cases": [case], "source": source, **job}


def serve(queue, post, *, output="hello\n", left=None, metrics=(), status=0):
    """Claim the device's next job, and end each of its commands so. Returns the claim."""
    claim, offset = queue.claim(post), 0
    description = queue.device(post).description
    for number, case in enumerate(queue.read(attempts.next_cases, claim, 0)):
        queue.write(attempts.add_output, claim, offset, [("stdout", output)])
        offset += len(output)
        outcome = CommandOutcome(
            verified=not status,
            error=f"the command exited with {status}" if status else None,
            samples_s=[0.5],
            metrics=list(metrics),
            software={"source": claim.source.files or "none"},
        )
        result = measurement(claim, number, case, outcome, post.device, description, {})
        ending = Ending(exit_status=status, artifacts=left and upload(queue, claim.user, left))
        queue.write(attempts.record, claim, result, 0.5, f"case {number}", "", ending=ending)
    return claim
