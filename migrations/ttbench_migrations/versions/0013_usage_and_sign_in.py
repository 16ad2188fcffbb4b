"""Keep a ledger of device time, let tokens expire, and store who signs in as whom."""

import math
import re

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)

# A job kept only the sum of its claims, and the device and end of its last. So they become one.
ENDED = "CASE WHEN state = 'running' THEN claimed_at ELSE held_until END"
STARTED = {
    "postgresql": f"{ENDED} - run_s * INTERVAL '1 second'",
    # SQLite's dates round to milliseconds, so whole seconds and microseconds are moved apart.
    "sqlite": (
        "strftime('%Y-%m-%d %H:%M:%S', {0} / 1000000, 'unixepoch') "
        "|| printf('.%06d', {0} % 1000000)"
    ).format(
        f"(strftime('%s', substr({ENDED}, 1, 19)) * 1000000 + substr({ENDED}, 21)"
        " - CAST(round(run_s * 1000000) AS INTEGER))"
    ),
}


def upgrade() -> None:
    _add_charges()
    _charge_past_jobs()
    op.add_column("tokens", sa.Column("expires_at", TIME, nullable=True))
    op.add_column("tokens", sa.Column("note", sa.Text(), nullable=True))
    _add_sign_in()


def _add_charges() -> None:
    op.create_table(
        "charges",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("job_id", INTEGER, nullable=True),
        sa.Column("chips", INTEGER, nullable=False),
        sa.Column("started_at", TIME, nullable=False),
        sa.Column("ended_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_charges")),
    )
    op.create_index("ix_charges_ended_at", "charges", ["ended_at"])


def _charge_past_jobs() -> None:
    connection = op.get_bind()
    copy = sa.text(
        'INSERT INTO charges ("user", device, purpose, job_id, chips, started_at, ended_at) '
        f"""SELECT "user", device, 'job', id, :chips, {STARTED[connection.dialect.name]}, {ENDED}
        FROM jobs WHERE role = 'run' AND run_s > 0 AND device_class = :device_class"""
    )
    for name in connection.scalars(sa.text("SELECT DISTINCT device_class FROM jobs")).all():
        mesh = re.search(r"/(\d+)x(\d+)$", name)
        chips = math.prod(map(int, mesh.groups())) if mesh else 1
        connection.execute(copy, {"chips": chips, "device_class": name})


def _add_sign_in() -> None:
    op.create_table(
        "identities",
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("issuer", sa.Text(), nullable=True),
        sa.Column("subject", sa.Text(), nullable=True),
        sa.Column("email", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["user"], ["users.name"], name=op.f("fk_identities_user")),
        sa.PrimaryKeyConstraint("user", name=op.f("pk_identities")),
        sa.UniqueConstraint("issuer", "subject", name=op.f("uq_identities_issuer_subject")),
    )
    op.create_table(
        "login_requests",
        sa.Column("code", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("expires_at", TIME, nullable=False),
        sa.Column("token_id", INTEGER, nullable=True),
        sa.ForeignKeyConstraint(
            ["token_id"], ["tokens.id"], name=op.f("fk_login_requests_token_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("code", name=op.f("pk_login_requests")),
        sa.UniqueConstraint("digest", name=op.f("uq_login_requests_digest")),
    )
