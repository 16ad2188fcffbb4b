"""Record who holds each long pattern, and let a job's children share their cases."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_OF_RESULTS = """
SELECT owners."user", NULL AS job_id, NULL AS number, documents.body AS document
FROM (
    SELECT DISTINCT setup, "user" FROM results
    WHERE setup IN (SELECT digest FROM documents WHERE CAST(body AS TEXT) LIKE '%"digest"%')
) AS owners JOIN documents ON documents.digest = owners.setup"""
_OF_JOBS = """
SELECT jobs."user", COALESCE(jobs.parent_id, jobs.id) AS job_id, number, "case" AS document
FROM jobs JOIN cases ON cases.job_id = jobs.id
WHERE jobs.state IN ('queued', 'running') AND CAST("case" AS TEXT) LIKE '%"digest"%'
ORDER BY number"""


def upgrade() -> None:
    op.add_column("jobs", sa.Column("cases_of", INTEGER, nullable=True))
    holdings = op.create_table(
        "holdings",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=True),
        sa.Column("bytes", INTEGER, nullable=False),
        sa.Column("job_id", INTEGER, nullable=True),
        sa.Column("first_case", INTEGER, nullable=True),
        sa.ForeignKeyConstraint(
            ["digest"], ["blobs.digest"], name=op.f("fk_holdings_digest_blobs")
        ),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_holdings_job_id_jobs")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_holdings")),
    )
    op.create_index("ix_holdings_user", "holdings", ["user", "digest", "bytes"])
    for name, column in [("digest", "digest"), ("job", "job_id")]:
        where = sa.text(f"{column} IS NOT NULL")
        op.create_index(
            f"ix_holdings_{name}", "holdings", [column], postgresql_where=where, sqlite_where=where
        )
    # A pattern that neither a result nor a waiting job has gets no holder, and upkeep frees it.
    op.bulk_insert(holdings, list(_held(op.get_bind())))


def _held(connection: sa.Connection) -> Iterator[dict[str, Any]]:
    stored = connection.execute(sa.text("SELECT digest, length(data) AS size FROM blobs"))
    sizes, seen = {blob.digest: blob.size for blob in stored}, set()
    for query in (_OF_RESULTS, _OF_JOBS) if sizes else ():
        for row in connection.execute(sa.text(query).columns(document=sa.JSON)):
            for value in row.document["config"].values():
                digest = value.get("digest") if isinstance(value, dict) else None
                if isinstance(digest, str) and digest in sizes:
                    holder = {"user": row.user, "digest": digest, "job_id": row.job_id}
                    if (key := tuple(holder.values())) not in seen:
                        seen.add(key)
                        yield holder | {"bytes": sizes[digest], "first_case": row.number}
