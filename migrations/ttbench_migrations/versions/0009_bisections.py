"""Store bisections."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
JSON = sa.JSON(none_as_null=True)
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "bisections",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("idempotency_key", sa.Text(), nullable=True),
        sa.Column("body_digest", sa.Text(), nullable=True),
        sa.Column("sides", JSON, nullable=False),
        sa.Column("documents", JSON, nullable=False),
        sa.Column("settings", JSON, nullable=False),
        sa.Column("labels", JSON, nullable=False),
        sa.Column("priority", INTEGER, nullable=False),
        sa.Column("budget_s", sa.Double(), nullable=True),
        sa.Column("device_class", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("steps", JSON, nullable=False),
        sa.Column("job_id", INTEGER, nullable=True),
        sa.Column("findings", JSON, nullable=False),
        sa.Column("spent_s", sa.Double(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("waiting", sa.Text(), nullable=True),
        sa.Column("retry_at", TIME, nullable=True),
        sa.Column("submitted_at", TIME, nullable=False),
        sa.Column("finished_at", TIME, nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_bisections_job_id")),
        sa.ForeignKeyConstraint(["user"], ["users.name"], name=op.f("fk_bisections_user")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_bisections")),
        sa.UniqueConstraint(
            "user", "idempotency_key", name=op.f("uq_bisections_user_idempotency_key")
        ),
    )
    op.create_index("ix_bisections_state", "bisections", ["state"])
