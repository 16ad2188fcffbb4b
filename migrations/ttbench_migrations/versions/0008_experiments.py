"""Store experiments and their rounds."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
JSON = sa.JSON(none_as_null=True)


def upgrade() -> None:
    op.create_table(
        "experiments",
        sa.Column("job_id", INTEGER, nullable=False),
        sa.Column("sides", JSON, nullable=False),
        sa.Column("settings", JSON, nullable=False),
        sa.Column("focus", JSON, nullable=True),
        sa.Column("bisection_id", INTEGER, nullable=True),
        sa.Column("seed", INTEGER, nullable=False),
        sa.Column("device", sa.Text(), nullable=True),
        sa.Column("fidelity", sa.Text(), nullable=True),
        sa.Column("spent_s", sa.Double(), nullable=False),
        sa.Column("metrics", JSON, nullable=False),
        sa.Column("notes", JSON, nullable=False),
        sa.Column("verdict", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_experiments_job_id")),
        sa.PrimaryKeyConstraint("job_id", name=op.f("pk_experiments")),
    )
    op.create_index("ix_experiments_bisection_id", "experiments", ["bisection_id"])
    op.create_table(
        "rounds",
        sa.Column("job_id", INTEGER, nullable=False),
        sa.Column("number", INTEGER, nullable=False),
        sa.Column("head_first", sa.Boolean(), nullable=False),
        sa.Column("pairs", JSON, nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["experiments.job_id"], name=op.f("fk_rounds_job_id")),
        sa.PrimaryKeyConstraint("job_id", "number", name=op.f("pk_rounds")),
    )
