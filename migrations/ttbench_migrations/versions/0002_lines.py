"""Make the tables of lines and metrics, which the next revision fills."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    # They wait here until their lines exist.
    for name in ("changes", "change_marks"):
        op.execute(f"CREATE TABLE pooled_{name} AS SELECT * FROM {name}")
        op.drop_table(name)

    # An older worker that still runs fails on this table, so it stores no result without a metric.
    with op.batch_alter_table("series") as series:
        series.drop_column("analysed")
        series.add_column(sa.Column("metric", sa.Text(), nullable=False, server_default="time"))
        series.add_column(sa.Column("unit", sa.Text(), nullable=False, server_default="s"))
    op.execute("UPDATE series SET metric = 'cycles', unit = 'cycles' WHERE fidelity = 'simulated'")
    op.add_column("results", sa.Column("retracted", sa.JSON(), nullable=True))

    op.create_table(
        "lines",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("series", sa.Text(), nullable=False),
        sa.Column("branch", sa.Text(), nullable=True),
        sa.Column("runtime", sa.Text(), nullable=False),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("last_at", TIME, nullable=False),
        sa.Column("revision", INTEGER, nullable=False),
        sa.Column("analysed", INTEGER, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_lines")),
    )
    op.create_table(
        "metrics",
        sa.Column("result_id", INTEGER, nullable=False),
        sa.Column("number", INTEGER, nullable=False),
        sa.Column("series", sa.Text(), nullable=False),
        sa.Column("line", sa.Text(), nullable=True),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("ordered_at", TIME, nullable=False),
        sa.Column("commit", sa.Text(), nullable=True),
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=True),
        sa.Column("better", sa.Text(), nullable=True),
        sa.Column("samples", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("result_id", "number", name=op.f("pk_metrics")),
        sqlite_with_rowid=False,
    )
