"""Store users' files, let jobs run their own code, and record a host's load with each result."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    for table in ("users", "devices"):
        op.add_column(
            table, sa.Column("commands", sa.Boolean(), nullable=False, server_default=sa.false())
        )
    op.add_column("users", sa.Column("file_bytes", INTEGER, nullable=False, server_default="0"))
    op.add_column("devices", sa.Column("no_commands", sa.Text(), nullable=True))
    op.add_column("jobs", sa.Column("source", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("jobs", sa.Column("uploader", sa.Text(), nullable=True))
    op.add_column("jobs", sa.Column("quota", INTEGER, nullable=True))
    op.add_column("jobs", sa.Column("exit_status", INTEGER, nullable=True))
    op.add_column("logs", sa.Column("stream", sa.Text(), nullable=True))
    op.add_column("results", sa.Column("host_load", sa.Double(), nullable=True))
    op.create_index("ix_series_workload", "series", ["workload"])
    op.create_table(
        "chunks",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("bytes", INTEGER, nullable=False),
        sa.Column("used_on", TIME, nullable=False),
        sa.ForeignKeyConstraint(["user"], ["users.name"], name=op.f("fk_chunks_user")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_chunks")),
        sa.UniqueConstraint("user", "digest", name=op.f("uq_chunks_user_digest")),
    )
    op.create_index("ix_chunks_used_on", "chunks", ["used_on"])
    op.create_table(
        "chunk_data",
        sa.Column("id", INTEGER, autoincrement=False, nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["id"], ["chunks.id"], name=op.f("fk_chunk_data_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_chunk_data")),
    )
    op.create_table(
        "manifests",
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("parts", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("used_on", TIME, nullable=False),
        sa.ForeignKeyConstraint(["user"], ["users.name"], name=op.f("fk_manifests_user")),
        sa.PrimaryKeyConstraint("user", "digest", name=op.f("pk_manifests")),
    )
    op.create_index("ix_manifests_used_on", "manifests", ["used_on"])
    op.create_table(
        "artifacts",
        sa.Column("job_id", INTEGER, nullable=False),
        sa.Column("case", INTEGER, nullable=False),
        sa.Column("manifest", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_artifacts_job_id")),
        sa.PrimaryKeyConstraint("job_id", "case", name=op.f("pk_artifacts")),
    )
