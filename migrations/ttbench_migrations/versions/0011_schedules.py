"""Store schedules and the explanations of changes."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
JSON = sa.JSON(none_as_null=True)
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    _add_schedules()
    _add_explanations()


def _add_schedules() -> None:
    op.create_table(
        "schedules",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("cron", sa.Text(), nullable=False),
        sa.Column("timezone", sa.Text(), nullable=False),
        sa.Column("next_at", TIME, nullable=True),
        sa.Column("explain", sa.Boolean(), nullable=False),
        sa.Column("budget_s", sa.Double(), nullable=False),
        sa.Column("side", INTEGER, nullable=False),
        sa.Column("last_side", INTEGER, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["user"], ["users.name"], name=op.f("fk_schedules_user")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_schedules")),
        sa.UniqueConstraint("name", "user", name=op.f("uq_schedules_name_user")),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_schedules_next_at", "schedules", ["next_at"])
    op.create_table(
        "schedule_sides",
        sa.Column("schedule_id", INTEGER, nullable=False),
        sa.Column("number", INTEGER, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("job", sa.LargeBinary(), nullable=False),
        sa.Column("labels", JSON, nullable=False),
        sa.Column("source", JSON, nullable=True),
        sa.Column("commit", sa.Text(), nullable=True),
        sa.Column("ordered_at", TIME, nullable=False),
        sa.Column("added_at", TIME, nullable=False),
        sa.Column("kept_until", TIME, nullable=False),
        _of_a_schedule("schedule_sides"),
        sa.PrimaryKeyConstraint("schedule_id", "number", name=op.f("pk_schedule_sides")),
    )
    op.create_table(
        "schedule_firings",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("schedule_id", INTEGER, nullable=False),
        sa.Column("side", INTEGER, nullable=False),
        sa.Column("at", TIME, nullable=False),
        sa.Column("due_at", TIME, nullable=True),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("job_id", INTEGER, nullable=True),
        _of_a_schedule("schedule_firings"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_schedule_firings_job_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_schedule_firings")),
    )
    op.create_index("ix_schedule_firings_job_id", "schedule_firings", ["job_id"])
    op.create_index("ix_schedule_firings_at", "schedule_firings", ["schedule_id", "at"])


def _of_a_schedule(table: str) -> sa.ForeignKeyConstraint:
    name = op.f(f"fk_{table}_schedule_id")
    return sa.ForeignKeyConstraint(["schedule_id"], ["schedules.id"], name=name, ondelete="CASCADE")


def _add_explanations() -> None:
    op.create_table(
        "explanations",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("job_id", INTEGER, nullable=False),
        sa.Column("is_regression", sa.Boolean(), nullable=False),
        sa.Column("schedule", sa.Text(), nullable=True),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("bisection_id", INTEGER, nullable=True),
        sa.Column("culprit", sa.Text(), nullable=True),
        sa.Column("suspects", JSON, nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_explanations_job_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_explanations")),
    )
    op.create_index("ix_explanations_job_id", "explanations", ["job_id"])
    _index_where("ix_explanations_running", "explanations", "id", "state = 'running'")
    # The changes that are already there get no time, so they count as announced.
    op.add_column("changes", sa.Column("unannounced_since", TIME, nullable=True))
    op.add_column("changes", sa.Column("explanation_id", INTEGER, nullable=True))
    unannounced = "unannounced_since IS NOT NULL AND NOT vanished"
    _index_where("ix_changes_unannounced", "changes", "unannounced_since", unannounced)
    _index_where("ix_changes_explained", "changes", "explanation_id", "explanation_id IS NOT NULL")


def _index_where(name: str, table: str, column: str, condition: str) -> None:
    where = sa.text(condition)
    op.create_index(name, table, [column], postgresql_where=where, sqlite_where=where)
