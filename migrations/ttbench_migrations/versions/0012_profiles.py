"""Let a result have a profile."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

PROFILED = sa.text("profile IS NOT NULL")


def upgrade() -> None:
    op.add_column("results", sa.Column("profile", sa.Text(), nullable=True))
    op.create_index(
        "ix_results_profiled",
        "results",
        ["created_at", "id"],
        postgresql_where=PROFILED,
        sqlite_where=PROFILED,
    )
