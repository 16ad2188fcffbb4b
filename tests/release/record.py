"""Make a release's records. `scripts/record_release.py` runs this on the released code."""

import json
import re
import socket
import sqlite3
import subprocess
import sys
import venv
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from pathlib import Path
from urllib.parse import quote

import httpx
from sqlalchemy import text

import ttbench
from tests.release import surface
from tests.release.lab import CHIP, LONG_PATTERN, MATMUL, SECOND_CHIP, SIMULATED_CHIP, Lab, gather
from tests.release.releases import ROOT, Release
from tests.support import results as past
from tests.support.ops import SAMPLES, case, tensor
from tests.support.queue import CARD, CPU, SIMULATOR
from tests.support.servers import Postgres, free_port, postgres_programs
from tests.support.stack import Cluster, Embedded
from ttbench import Client
from ttbench.ops.registry import registered
from ttbench.spatter.suites import list_suites
from ttbench_store.database import Database

_WORMHOLE = {"arch": "wormhole", "cores": 64, "grid": (8, 8), "circular_buffers": 32}
_DEVICES = {
    "cpu": CPU,
    "blackhole": CARD,
    "wormhole": replace(CARD, card="n150", **_WORMHOLE),
    "simulated blackhole": SIMULATOR,
    "simulated wormhole": replace(SIMULATOR, **_WORMHOLE),
}


def main(version, tree, folder):
    assert Path(ttbench.__file__).is_relative_to(tree), "this is not the released code"
    release = Release(version)
    release.save("openapi.json.gz", surface.openapi(folder))
    release.save("commands.json.gz", surface.commands())
    release.save("python.json.gz", surface.python_names())
    release.save("series.json.gz", pinned_series(tree))
    record_store(release, "sqlite", f"sqlite:///{folder / 'team.db'}", folder)
    with Postgres() as server:
        record_store(release, "postgresql", server.new_database(), folder)


def pinned_series(tree):
    """Jobs are stored whole. A shipped suite is stored by its name, as that is what users type."""
    jobs = {f"suite {suite.name}": suite.name for suite in list_suites()}
    for path in sorted(tree.glob("examples/*.json")):
        jobs[f"example {path.name}"] = surface.decode_job(path.read_bytes())
    jobs["long patterns"] = {"cases": [{"pattern": LONG_PATTERN}, {"pattern": "UNIFORM:2048:2"}]}
    for name, op in registered().items():
        on_mesh = case(name, tensor(1, 1, 64, 512, shard_dim=3), mesh=[1, 2])
        jobs[f"op {name}"] = {"kind": "op", "cases": [on_mesh if op.collective else SAMPLES[name]]}
    devices = {name: asdict(description) for name, description in _DEVICES.items()}
    series = {
        name: {device: surface.series_ids(job, facts) for device, facts in devices.items()}
        for name, job in jobs.items()
    }
    return {"devices": devices, "jobs": jobs, "series": series}


def record_store(release, dialect, url, scratch):
    folder = scratch / dialect
    runtimes = json.dumps({"nightly": other_python(folder / "nightly")})
    with closing(Database(url)) as database:
        with Embedded(
            folder, "cpu", database_url=url, host_name="lab1", runtimes=runtimes
        ) as stack:
            notes = fill(stack, Lab(database, folder))
        with database.write() as session:  # a CPU's identity ends in its data folder
            session.execute(
                text("UPDATE devices SET identity = replace(identity, :here, '/var/lib/ttbench')"),
                {"here": str(stack.settings["data"])},
            )
    # The copy comes first, as the questions below make the service analyse what is left.
    files = sqlite_file(url, folder) if dialect == "sqlite" else postgresql_dump(url)
    # With the workers gone, as they are during an upgrade.
    with ExitStack() as cleanup:
        api = Cluster(folder, url, broker_url="")  # the embedded one
        cleanup.callback(api.stop)
        api.token = notes["tokens"]["admin"]
        _, client = api.start_api(free_port())
        answers = json.dumps(ask_everything(client.url, api.token)).encode()
        export = b"".join(client.export())
    files |= {"answers.json.gz": answers, "export.jsonl.gz": export}
    for name, data in files.items():
        refuse_traces(name, data, scratch)
        release.write(f"{dialect}/{name}", data)
    release.save(f"{dialect}/notes.json", notes)


def other_python(folder):
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text("\n".join(sys.path))
    return str(folder / "bin/python")


def fill(stack, lab):
    """Use the service as a team does. Returns what tests must know and the API does not say."""
    admin = stack.client
    tokens = {"admin": stack.token}
    tokens["ann"] = admin.add_user("ann", weight=2, max_devices=3).token
    revoked = admin.add_user("ben", max_queued=50).token
    tokens["ben"] = admin.add_token("ben", rotate=True).token
    admin.add_token("ann")
    admin.change_user("ben", weight=0.5)
    ann, ben = Client(stack.url, tokens["ann"]), Client(stack.url, tokens["ben"])

    run_on_the_cpu(ann)
    run_on_chips(lab, ann, ben)
    table = {"text": past.SPATTER_TABLE, "suite": past.SPATTER_SUITE, "origin": {"device": "old"}}
    ben.import_table(table["text"].splitlines(), table["suite"].encode(), **table["origin"])
    histories = make_histories(lab, ann, ben)

    admin.set_topology(lab.descriptor)
    admin.drain_device(SECOND_CHIP)
    ben.cancel(ben.submit([gather("cancelled")]).id)
    cases = [{"pattern": LONG_PATTERN, "count": 4}]
    body = json.dumps({"cases": cases, "priority": 5, "timeout_s": 90})
    queued = ann.submit(body.encode(), idempotency_key="nightly-1")
    lab.switch_off()
    return {
        "tokens": tokens,
        "revoked_token": revoked,
        "table": table | {"user": "ben"},
        "queued": {"id": queued.id, "user": "ann", "key": "nightly-1", "body": body},
        **histories,
    }


def run_on_the_cpu(client):
    suite = [gather("dense"), {"kernel": "scatter", "pattern": LONG_PATTERN, "count": 4}]
    labels = {"ref": "refs/heads/main", "commit": "3f2a9c1", "reviewer": "Zoë"}
    for job in [
        {"cases": suite, "target": {"backend": "cpu"}},
        {"kind": "op", "cases": [MATMUL, SAMPLES["softmax"]], "target": {"backend": "cpu"}},
        {"cases": suite, "target": {"backend": "cpu", "runtime": "nightly"}},
    ]:
        ended = client.wait(client.submit(job | {"labels": labels}).id, timeout=240)
        assert ended.state == "succeeded", ended.error


def run_on_chips(lab, ann, ben):
    lab.run(ben, [gather("wrong", 2)], None)
    lab.run(ann, [gather("simulated", 2)], on=SIMULATED_CHIP)
    lab.run(ann, [MATMUL], on=SIMULATED_CHIP, kind="op")
    lab.run(ann, [MATMUL], kind="op", runtime="nightly")
    ann.submit({"cases": [gather("everywhere", 2)], "target": {"each": True}})
    lab.serve(CHIP)
    lab.serve(SECOND_CHIP)


def make_histories(lab, ann, ben):
    """Steps and marks of each sort. Each history is a series, named for what happens to it."""
    marks = []

    def changes(name):
        return [change for change in ann.changes() if change.name == name][::-1]

    def mark(client, name, step, note, job=None):
        if job:
            client.mark_job(job, note)
        else:
            client.mark_change(changes(name)[0].id, note)
        marks.append({"name": name, "step": step, "user": client.me().name, "note": note})

    # Real steps, with a mark, with their job's mark, and with none.
    lab.commits(ann, [gather("marked", 3)], [1] * 12 + [1.3] * 12, "main")
    mark(ben, "marked", "real", "a safer barrier")
    jobs = lab.commits(ann, [gather("job marked", 4)], [1] * 12 + [0.7] * 12, "main")
    assert changes("job marked")
    mark(ann, "job marked", "real", "the new allocator", job=jobs[12])
    lab.commits(ben, [gather("unmarked", 5)], [1] * 12 + [1.2] * 12, "main")
    imported = {"name": "imported", "user": "ann", "config": past.config("UNIFORM:8:6")}
    ann.import_results(lab.past([1] * 12 + [1.4] * 12, 0, **imported))

    # A job that is marked before later runs show its step.
    early = [gather("marked early", 9)]
    jobs = lab.commits(ann, early, [1] * 10 + [1.3], "main")
    mark(ann, "marked early", "real", "more checks", job=jobs[10])
    lab.commits(ann, early, [1.3] * 9, "main", first=11)

    # A slow branch amid a steady main. Only a release that pools branches sees steps in it.
    pooled = [gather("pooled", 7)]
    lab.commits(ann, pooled, [1] * 12, "main")
    lab.commits(ben, pooled, [1.5] * 14, "slow")
    lab.commits(ann, pooled, [1] * 12, "main", first=12)
    if changes("pooled"):
        mark(ann, "pooled", "false", "only the slow branch")

    # A step that is marked, and then turns out to be scatter once older runs are imported.
    lost = {"name": "lost", "user": "ben", "config": past.config("UNIFORM:8:8")}
    ben.import_results(lab.past([1] * 8 + [1.1] * 6, 100, **lost))
    mark(ben, "lost", "lost", "a warmer room")
    ben.import_results(lab.past([1.2, 0.9, 1.1, 0.8] * 4, 99.5, **lost))
    assert not changes("lost")

    real = ["marked", "job marked", "unmarked", "imported", "marked early"]
    assert [len(changes(name)) for name in real] == [1] * len(real)

    # Last, a marked job whose step nobody has asked for, so the store may not have found it yet.
    jobs = lab.commits(ben, [gather("unseen", 10)], [1] * 10 + [1.3] * 10, "main")
    mark(ben, "unseen", "real", "a smaller cache", job=jobs[10])
    return {"real_steps": [*real, "unseen"], "marks": marks}


def ask_everything(url, token):
    """The answer to each path. A list's is its items."""
    answers = {}
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=url, headers=headers, timeout=120) as http:

        def ask(path):
            reply = http.get(path).raise_for_status()
            answer = reply.json() if "json" in reply.headers["content-type"] else reply.text
            if isinstance(answer, dict) and "items" in answer:
                assert not answer["next"] and not answer.get("pending"), path
                answer = answer["items"]
            answers[path] = answer
            return answer

        for name in ("results", "changes", "audit", "queue"):
            ask(f"/v1/{name}?limit=1000")
        ask("/v1/topology")
        ask("/v1/topology.yaml")
        for job in ask("/v1/jobs?limit=1000"):
            ask(f"/v1/jobs/{job['id']}/log")
        for series in ask("/v1/series?limit=1000"):
            ask(f"/v1/series/{series['id']}")
        for user in ask("/v1/users?limit=1000"):
            ask(f"/v1/users/{user['name']}/tokens")
        for device in ask("/v1/devices?limit=1000"):
            ask(f"/v1/devices/{quote(device['name'], safe='')}")
    return answers


def sqlite_file(url, folder):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
        connection.execute("VACUUM INTO ?", [str(folder / "copy.db")])
    return {"ttbench.db.gz": (folder / "copy.db").read_bytes()}


def postgresql_dump(url):
    command = [postgres_programs() / "pg_dump", "--no-owner", "--no-privileges", url]
    dump = subprocess.run(command, capture_output=True, check=True).stdout
    # Only recent versions of psql know these two commands.
    return {"dump.sql.gz": re.sub(rb"(?m)^\\(un)?restrict .*\n", b"", dump)}


def refuse_traces(name, data, scratch):
    """Records are published, so they say nothing of where they were made."""
    paths = (scratch, ROOT, sys.prefix, sys.base_prefix)
    for trace in (*map(str, paths), f"{socket.gethostname()}/", "http://", "https://"):
        assert trace.encode() not in data, f"{name} holds {trace}"


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
