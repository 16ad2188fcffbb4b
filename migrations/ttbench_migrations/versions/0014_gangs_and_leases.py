"""Let a job take several devices together, and lend devices to a shell."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
JSON = sa.JSON(none_as_null=True)
TIME = sa.DateTime(timezone=True)
UNENDED_GANG = sa.text("width IS NOT NULL AND finished_at IS NULL")


def upgrade() -> None:
    op.add_column("devices", sa.Column("pool", sa.Text(), nullable=True))
    op.add_column("devices", sa.Column("borrower", sa.Text(), nullable=True))
    op.add_column("devices", sa.Column("borrower_paid_at", TIME, nullable=True))
    op.add_column("jobs", sa.Column("limit_s", sa.Double(), nullable=True))
    op.add_column("jobs", sa.Column("width", ID, nullable=True))
    op.add_column("jobs", sa.Column("host", sa.Text(), nullable=True))
    op.add_column("jobs", sa.Column("members", JSON, nullable=True))
    op.create_index(
        "ix_jobs_gangs", "jobs", ["state"], postgresql_where=UNENDED_GANG, sqlite_where=UNENDED_GANG
    )
    op.create_table(
        "meshes",
        sa.Column("id", ID, nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("device_class", sa.Text(), nullable=False),
        sa.Column("devices", JSON, nullable=False),
        sa.Column("shape", JSON, nullable=False),
        sa.Column("graph", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_meshes"),
    )
    op.create_index("ix_meshes_device_class", "meshes", ["device_class"])
    op.create_table(
        "leases",
        sa.Column("job_id", ID, nullable=False),
        sa.Column("silence_s", sa.Double(), nullable=False),
        sa.Column("heard_at", TIME, nullable=False),
        sa.Column("since", TIME, nullable=True),
        sa.Column("grant", JSON, nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_leases_job_id"),
        sa.PrimaryKeyConstraint("job_id", name="pk_leases"),
    )
