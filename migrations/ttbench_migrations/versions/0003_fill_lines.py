"""Put every result in its line, and give changes ids of their own for marks to hold on to.

It spells out how lines, times and tags are worked out, as a migration must do the same for ever.
"""

import hashlib
import json
import re
from datetime import datetime, timezone
from functools import cache
from typing import Any

import sqlalchemy as sa
from alembic import op
from pydantic import TypeAdapter

revision = "0003"
down_revision = "0002"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)
BATCH = 20_000

_TIME = TypeAdapter(datetime)
_UNPRINTABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_DOCUMENTS = sa.table("documents", sa.column("digest", sa.LargeBinary), sa.column("body", sa.JSON))
_NEXT = """
SELECT r.id, r.series, r.created_at, r.device, r."user", r.imported, r.labels, r.platform,
s.options, CASE WHEN r.fidelity = 'simulated' THEN r.device_cycles ELSE r.time_s END AS value
FROM (SELECT * FROM results WHERE id > :done ORDER BY id LIMIT :batch) AS r
JOIN series AS s ON s.id = r.series"""
_ADD_LINE = """
INSERT INTO lines VALUES (:id, :series, :branch, :runtime, :origin, :last_at, :revision, 0)
ON CONFLICT (id) DO UPDATE SET revision = lines.revision + excluded.revision, last_at =
CASE WHEN excluded.last_at > lines.last_at THEN excluded.last_at ELSE lines.last_at END"""


def remaining(connection: sa.Connection) -> int:
    """How many results `backfill` has still to do."""
    query = sa.text("SELECT count(*) FROM results WHERE id > :done")
    return int(connection.scalar(query, {"done": _last_done(connection)}))


def backfill(connection: sa.Connection) -> int:
    """Do the next batch of results, and return its size. Each batch is a transaction of its own."""
    rows = connection.execute(
        sa.text(_NEXT), {"done": _last_done(connection), "batch": BATCH}
    ).all()
    if not rows:
        return 0
    documents = _documents(connection, {d for r in rows for d in (r.labels, r.platform, r.options)})
    is_sqlite = connection.dialect.name == "sqlite"

    @cache
    def of_labels(digest: bytes) -> tuple[str | None, Any, str | None, list[str]]:
        labels = documents[digest]
        branch, time = labels.get("branch") or labels.get("ref") or None, _commit_time(labels)
        spelled = time.replace(tzinfo=None).isoformat(" ", "microseconds") if time else None
        return (
            branch,
            spelled if is_sqlite else time,
            labels.get("commit") or None,
            _branch_tags(branch),
        )

    @cache
    def option_tags(digest: bytes) -> list[str]:
        options = documents[digest].items()
        pairs = {f"{key}={v if isinstance(v, str) else json.dumps(v)}" for key, v in options}
        return [f"=option={p}" for p in pairs if len(p) <= 321 and not _UNPRINTABLE.search(p)]

    lines: dict[tuple[Any, ...], dict[str, Any]] = {}
    metrics, tags = [], []
    for number, series, created_at, device, user, imported, *digests, value in rows:
        labels, platform, options = digests
        branch, commit_time, commit, branch_tags = of_labels(labels)
        runtime = documents[platform]["software"].get("runtime", "default")
        key = (series, branch, runtime, f"import:{user}" if imported else "service")
        line = lines.get(key) or lines.setdefault(key, _new_line(key, created_at))
        line.update(revision=line["revision"] + 1, last_at=max(line["last_at"], created_at))
        place = (series, line["id"], created_at, commit_time or created_at, commit)
        metrics.append((number, 0, *place, device, value, "lower", None))
        tags += [(tag, created_at, number) for tag in branch_tags + option_tags(options)]
    _insert(connection, "metrics", metrics)
    _insert(connection, "result_labels", tags)
    connection.execute(sa.text(_ADD_LINE), list(lines.values()))
    return len(rows)


def upgrade() -> None:
    connection = op.get_bind()
    while backfill(connection):  # all done already, unless Alembic is run by itself
        pass
    op.create_index(op.f("ix_lines_series"), "lines", ["series"])
    op.create_index(
        "ix_lines_stale", "lines", ["id"], **_where("analysed < revision AND revision >= 6")
    )
    op.create_index("ix_metrics_series", "metrics", ["series", "created_at", "result_id"])
    op.create_index("ix_metrics_line", "metrics", ["line", "ordered_at", "result_id", "value"])
    op.create_index(
        "ix_metrics_chip", "metrics", ["line", "device", "ordered_at", "result_id", "value"]
    )
    op.drop_index("ix_results_series", "results")
    op.create_index(
        "ix_results_retracted", "results", ["created_at", "id"], **_where("retracted IS NOT NULL")
    )
    op.create_index(
        "ix_results_of_jobs", "results", ["device", "created_at"], **_where("job_id IS NOT NULL")
    )
    _create_changes_and_marks()
    _move_changes()
    _move_marks(connection)
    op.drop_table("pooled_changes")
    op.drop_table("pooled_change_marks")
    if connection.dialect.name == "postgresql":
        op.execute("ANALYZE metrics, lines, result_labels")


def _last_done(connection: sa.Connection) -> int:
    return connection.scalar(sa.text("SELECT max(result_id) FROM metrics")) or 0


def _documents(connection: sa.Connection, digests: set[bytes]) -> dict[bytes, Any]:
    wanted, found = list(digests), {}
    for start in range(0, len(wanted), 5000):
        query = sa.select(_DOCUMENTS).where(_DOCUMENTS.c.digest.in_(wanted[start : start + 5000]))
        found.update({row.digest: row.body for row in connection.execute(query)})
    return found


def _new_line(key: tuple[Any, ...], created_at: Any) -> dict[str, Any]:
    digest = hashlib.sha256(json.dumps(key, separators=(",", ":")).encode()).hexdigest()
    named = dict(zip(("series", "branch", "runtime", "origin"), key, strict=True))
    return named | {"id": digest[:16], "revision": 0, "last_at": created_at}


def _commit_time(labels: dict[str, str]) -> datetime | None:
    text = re.sub(r" (?=[-+]\d{4}$)", "", labels.get("commit_time", "").strip())
    if re.fullmatch(r"[0-9.]{1,8}", text):
        return None
    try:
        time = _TIME.validate_python(text)
        return time.replace(tzinfo=time.tzinfo or timezone.utc).astimezone(timezone.utc)
    except (ValueError, OverflowError):
        return None


def _branch_tags(branch: str | None) -> list[str]:
    if branch is None:
        return []
    ref = re.fullmatch(r"(?:.*/)?refs/heads/(.+)", branch, re.DOTALL)
    return [f"=branch={name}" for name in ([branch, ref[1]] if ref else [branch])]


def _insert(connection: sa.Connection, table: str, rows: list[Any]) -> None:
    if connection.dialect.name == "postgresql":
        with connection.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    elif rows:
        marks = ", ".join("?" * len(rows[0]))
        connection.exec_driver_sql(f"INSERT INTO {table} VALUES ({marks})", rows)


def _where(condition: str) -> dict[str, Any]:
    return {"postgresql_where": sa.text(condition), "sqlite_where": sa.text(condition)}


def _create_changes_and_marks() -> None:
    op.create_table(
        "changes",
        sa.Column("id", INTEGER, autoincrement=False, nullable=False),
        sa.Column("line", sa.Text(), nullable=False),
        sa.Column("result_id", INTEGER, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("chip", sa.Text(), nullable=True),
        sa.Column("rose", sa.Boolean(), nullable=False),
        sa.Column("before", sa.Double(), nullable=False),
        sa.Column("after", sa.Double(), nullable=False),
        sa.Column("causes", sa.JSON(), nullable=False),
        sa.Column("commits", sa.JSON(), nullable=False),
        sa.Column("ordered_at", TIME, nullable=False),
        sa.Column("near_from", TIME, nullable=False),
        sa.Column("near_until", TIME, nullable=False),
        sa.Column("vanished", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["line"], ["lines.id"], name=op.f("fk_changes_line")),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name=op.f("fk_changes_result_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_changes")),
    )
    op.create_index("ix_changes_created_at", "changes", ["created_at", "id"])
    op.create_index(op.f("ix_changes_line"), "changes", ["line"])
    op.create_index(op.f("ix_changes_result_id"), "changes", ["result_id"])
    op.create_table(
        "change_marks",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("change_id", INTEGER, nullable=True),
        sa.Column("job_id", INTEGER, nullable=True),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(
            ["change_id"], ["changes.id"], name=op.f("fk_change_marks_change_id")
        ),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_change_marks_job_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_change_marks")),
    )
    op.create_index(op.f("ix_change_marks_change_id"), "change_marks", ["change_id"])
    op.create_index(op.f("ix_change_marks_job_id"), "change_marks", ["job_id"])


# Each goes to the line of its first result, whose analysis then finds it again or does not.
_ADD_CHANGE = """
INSERT INTO changes SELECT {id}, m.line, m.result_id, m.created_at, NULL, {rose}, {before}, {after},
'[]', '[]', m.ordered_at, m.ordered_at, m.ordered_at, {vanished} FROM metrics AS m {rest}"""
_ADD_MARKS = 'INSERT INTO change_marks (change_id, job_id, "user", note, created_at) '
_SIGNED = 'k.job_id, k."user", k.note, k.created_at'
_MARKED_STEP = """
SELECT min(c.result_id) FROM pooled_changes AS c JOIN pooled_change_marks AS k
ON c.series = k.series AND c.slower = k.slower AND k.step_at BETWEEN c.near_from AND c.near_until
WHERE k.id = :mark"""
_MARKED_RESULT = """
SELECT m.result_id, m.value, k.slower, (
  SELECT p.value FROM metrics AS p WHERE p.series = m.series AND p.created_at < m.created_at
  AND p.value IS NOT NULL ORDER BY p.created_at DESC LIMIT 1)
FROM pooled_change_marks AS k JOIN metrics AS m ON m.series = k.series AND m.created_at = k.step_at
WHERE k.id = :mark AND m.value IS NOT NULL ORDER BY m.result_id LIMIT 1"""


def _move_changes() -> None:
    join = "JOIN pooled_changes AS c ON c.result_id = m.result_id JOIN lines ON lines.id = m.line"
    columns = {"id": "c.result_id", "rose": "c.slower", "before": "c.before", "after": "c.after"}
    op.execute(_ADD_CHANGE.format(**columns, vanished="lines.revision < 6", rest=join))


def _move_marks(connection: sa.Connection) -> None:
    marks = connection.execute(sa.text("SELECT id, series FROM pooled_change_marks ORDER BY id"))
    copy = f"SELECT :change, {_SIGNED} FROM pooled_change_marks AS k WHERE k.id = :mark"
    statement = sa.text(_ADD_MARKS + copy).bindparams(sa.bindparam("change", type_=INTEGER))
    for mark, series in marks.all():
        change = _change_of(connection, mark) if series else None
        connection.execute(statement, {"change": change, "mark": mark})
    # A job's mark covered the changes that were found later with no row of their own.
    op.execute(
        f"""{_ADD_MARKS} SELECT c.result_id, {_SIGNED} FROM pooled_changes AS c
        JOIN results AS r ON r.id = c.result_id JOIN jobs AS j ON j.id = r.job_id
        JOIN pooled_change_marks AS k ON k.job_id IN (j.id, j.parent_id) AND k.series IS NULL
        WHERE NOT EXISTS (SELECT 1 FROM change_marks AS copy
        WHERE copy.change_id = c.result_id AND copy.job_id = k.job_id)"""
    )


def _change_of(connection: sa.Connection, mark: int) -> int:
    """The change that a mark was on. If that was lost, one is made from the runs at its step."""
    if change := connection.scalar(sa.text(_MARKED_STEP), {"mark": mark}):
        return int(change)
    result, after, rose, before = connection.execute(sa.text(_MARKED_RESULT), {"mark": mark}).one()
    there = sa.text("SELECT id, rose FROM changes WHERE result_id = :result")
    taken = {was: number for number, was in connection.execute(there, {"result": result})}
    if rose not in taken:
        taken[rose] = _unused_id(connection) if taken else result
        columns = {name: f":{name}" for name in ("id", "rose", "before", "after")}
        connection.execute(
            sa.text(
                _ADD_CHANGE.format(**columns, vanished="TRUE", rest="WHERE m.result_id = :result")
            ),
            {
                "id": taken[rose],
                "rose": rose,
                "before": before or after,
                "after": after,
                "result": result,
            },
        )
    return int(taken[rose])


def _unused_id(connection: sa.Connection) -> int:
    query = "SELECT nextval('results_id_seq')"
    if connection.dialect.name == "sqlite":
        query = "SELECT max((SELECT max(id) FROM results), (SELECT max(id) FROM changes)) + 1"
    return int(connection.scalar(sa.text(query)))
