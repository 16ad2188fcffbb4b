"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)
JSON = sa.JSON()


def upgrade() -> None:
    op.create_table(
        "answers",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("answer", JSON, nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_answers")),
    )
    op.create_table(
        "audit",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("at", TIME, nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("details", JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_audit")),
    )
    op.create_table(
        "blobs",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_blobs")),
    )
    op.create_table(
        "clusters",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("descriptor", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_clusters")),
    )
    op.create_table(
        "documents",
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("body", JSON, nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_documents")),
    )
    op.create_table(
        "result_labels",
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("result_id", INTEGER, nullable=False),
        sa.PrimaryKeyConstraint("label", "created_at", "result_id", name=op.f("pk_result_labels")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "series",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("workload", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("kernel", sa.Text(), nullable=False),
        sa.Column("backend", sa.Text(), nullable=False),
        sa.Column("arch", sa.Text(), nullable=False),
        sa.Column("card", sa.Text(), nullable=False),
        sa.Column("fidelity", sa.Text(), nullable=False),
        sa.Column("device_class", sa.Text(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("options", sa.LargeBinary(), nullable=False),
        sa.Column("results", INTEGER, nullable=False),
        sa.Column("analysed", INTEGER, nullable=False),
        sa.Column("last_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_series")),
    )
    op.create_index("ix_series_last_at", "series", ["last_at", "id"])
    op.create_table(
        "undated_imports",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_undated_imports")),
    )
    op.create_table(
        "users",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("admin", sa.Boolean(), nullable=False),
        sa.Column("weight", sa.Double(), nullable=False),
        sa.Column("max_queued", INTEGER, nullable=False),
        sa.Column("max_devices", INTEGER, nullable=True),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("used_s", sa.Double(), nullable=False),
        sa.Column("used_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_users")),
    )
    op.create_table(
        "devices",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("identity", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("spec", sa.Text(), nullable=False),
        sa.Column("aliases", JSON, nullable=False),
        sa.Column("device_class", sa.Text(), nullable=False),
        sa.Column("description", JSON, nullable=False),
        sa.Column("runtimes", JSON, nullable=False),
        sa.Column("registered_at", TIME, nullable=False),
        sa.Column("worker", sa.Text(), nullable=False),
        sa.Column("alive_until", TIME, nullable=False),
        sa.Column("condition", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("is_open", sa.Boolean(), nullable=False),
        sa.Column("warm", JSON, nullable=False),
        sa.Column("drained", sa.Boolean(), nullable=False),
        sa.Column("reserved_by", sa.Text(), nullable=True),
        sa.Column("reserved_s", sa.Double(), nullable=True),
        sa.Column("reserved_from", TIME, nullable=True),
        sa.Column("reserved_until", TIME, nullable=True),
        sa.ForeignKeyConstraint(
            ["reserved_by"], ["users.name"], name=op.f("fk_devices_reserved_by")
        ),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_devices")),
        sa.UniqueConstraint("identity", name=op.f("uq_devices_identity")),
    )
    op.create_table(
        "jobs",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("labels", JSON, nullable=False),
        sa.Column("rank", INTEGER, nullable=False),
        sa.Column("timeout_s", sa.Double(), nullable=False),
        sa.Column("warnings", JSON, nullable=False),
        sa.Column("idempotency_key", sa.Text(), nullable=True),
        sa.Column("body_digest", sa.Text(), nullable=True),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("parent_id", INTEGER, nullable=True),
        sa.Column("device_class", sa.Text(), nullable=False),
        sa.Column("runtime", sa.Text(), nullable=False),
        sa.Column("pinned_device", sa.Text(), nullable=True),
        sa.Column("resumes_on", sa.Text(), nullable=True),
        sa.Column("lane", sa.Text(), nullable=True),
        sa.Column("shape", sa.Text(), nullable=True),
        sa.Column("programs", JSON, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("device", sa.Text(), nullable=True),
        sa.Column("claims", INTEGER, nullable=False),
        sa.Column("attempts", INTEGER, nullable=False),
        sa.Column("yielded", sa.Boolean(), nullable=False),
        sa.Column("crashes", INTEGER, nullable=False),
        sa.Column("lost_leases", INTEGER, nullable=False),
        sa.Column("cancel_requested", sa.Boolean(), nullable=False),
        sa.Column("cases_total", INTEGER, nullable=False),
        sa.Column("cases_done", INTEGER, nullable=False),
        sa.Column("cases_failed", INTEGER, nullable=False),
        sa.Column("log_length", INTEGER, nullable=False),
        sa.Column("run_s", sa.Double(), nullable=False),
        sa.Column("submitted_at", TIME, nullable=False),
        sa.Column("queued_at", TIME, nullable=False),
        sa.Column("claimed_at", TIME, nullable=True),
        sa.Column("held_until", TIME, nullable=True),
        sa.Column("started_at", TIME, nullable=True),
        sa.Column("finished_at", TIME, nullable=True),
        sa.ForeignKeyConstraint(["parent_id"], ["jobs.id"], name=op.f("fk_jobs_parent_id")),
        sa.ForeignKeyConstraint(["user"], ["users.name"], name=op.f("fk_jobs_user")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_jobs")),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_jobs_held",
        "jobs",
        ["held_until"],
        postgresql_where=sa.text("held_until IS NOT NULL"),
        sqlite_where=sa.text("held_until IS NOT NULL"),
    )
    op.create_index(
        "ix_jobs_idempotency",
        "jobs",
        ["user", "idempotency_key"],
        unique=True,
        postgresql_where=sa.text("idempotency_key IS NOT NULL"),
        sqlite_where=sa.text("idempotency_key IS NOT NULL"),
    )
    op.create_index(
        "ix_jobs_lane",
        "jobs",
        ["lane", "user", "rank", "id"],
        postgresql_where=sa.text("lane IS NOT NULL"),
        sqlite_where=sa.text("lane IS NOT NULL"),
    )
    op.create_index(
        "ix_jobs_one_a_device",
        "jobs",
        ["device"],
        unique=True,
        postgresql_where=sa.text("state = 'running'"),
        sqlite_where=sa.text("state = 'running'"),
    )
    op.create_index(
        "ix_jobs_parent",
        "jobs",
        ["parent_id"],
        postgresql_where=sa.text("parent_id IS NOT NULL"),
        sqlite_where=sa.text("parent_id IS NOT NULL"),
    )
    op.create_index(
        "ix_jobs_resumes",
        "jobs",
        ["resumes_on"],
        postgresql_where=sa.text("resumes_on IS NOT NULL"),
        sqlite_where=sa.text("resumes_on IS NOT NULL"),
    )
    op.create_index("ix_jobs_shape", "jobs", ["shape", "state", "id"])
    op.create_index("ix_jobs_state", "jobs", ["state", "id"])
    op.create_index("ix_jobs_user", "jobs", ["user", "id"])
    op.create_index("ix_jobs_user_state", "jobs", ["user", "state", "id"])
    op.create_table(
        "tokens",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("revoked_at", TIME, nullable=True),
        sa.ForeignKeyConstraint(["user"], ["users.name"], name=op.f("fk_tokens_user")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tokens")),
        sa.UniqueConstraint("digest", name=op.f("uq_tokens_digest")),
    )
    op.create_index(op.f("ix_tokens_user"), "tokens", ["user"])
    op.create_table(
        "cases",
        sa.Column("job_id", INTEGER, nullable=False),
        sa.Column("number", INTEGER, nullable=False),
        sa.Column("case", JSON, nullable=False),
        sa.Column("answer", JSON, nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_cases_job_id")),
        sa.PrimaryKeyConstraint("job_id", "number", name=op.f("pk_cases")),
    )
    op.create_table(
        "change_marks",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("series", sa.Text(), nullable=True),
        sa.Column("step_at", TIME, nullable=True),
        sa.Column("slower", sa.Boolean(), nullable=True),
        sa.Column("job_id", INTEGER, nullable=True),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_change_marks_job_id")),
        sa.ForeignKeyConstraint(["series"], ["series.id"], name=op.f("fk_change_marks_series")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_change_marks")),
    )
    op.create_index(op.f("ix_change_marks_job_id"), "change_marks", ["job_id"])
    op.create_index(op.f("ix_change_marks_series"), "change_marks", ["series"])
    op.create_table(
        "logins",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("token_id", INTEGER, nullable=False),
        sa.Column("expires_at", TIME, nullable=False),
        sa.ForeignKeyConstraint(
            ["token_id"], ["tokens.id"], name=op.f("fk_logins_token_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_logins")),
    )
    op.create_index(op.f("ix_logins_expires_at"), "logins", ["expires_at"])
    op.create_table(
        "logs",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("job_id", INTEGER, nullable=False),
        sa.Column("at", TIME, nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_logs_job_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_logs")),
    )
    op.create_index(op.f("ix_logs_at"), "logs", ["at"])
    op.create_index(op.f("ix_logs_job_id"), "logs", ["job_id"])
    op.create_table(
        "results",
        sa.Column("id", INTEGER, nullable=False),
        sa.Column("job_id", INTEGER, nullable=True),
        sa.Column("case", INTEGER, nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("fingerprint", sa.LargeBinary(), nullable=False),
        sa.Column("imported", sa.Boolean(), nullable=False),
        sa.Column("series", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("kernel", sa.Text(), nullable=False),
        sa.Column("backend", sa.Text(), nullable=False),
        sa.Column("arch", sa.Text(), nullable=False),
        sa.Column("card", sa.Text(), nullable=False),
        sa.Column("fidelity", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("setup", sa.LargeBinary(), nullable=False),
        sa.Column("platform", sa.LargeBinary(), nullable=False),
        sa.Column("labels", sa.LargeBinary(), nullable=False),
        sa.Column("verified", sa.Boolean(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("cache", sa.Text(), nullable=True),
        sa.Column("bytes", INTEGER, nullable=False),
        sa.Column("samples", sa.LargeBinary(), nullable=False),
        sa.Column("time_s", sa.Double(), nullable=True),
        sa.Column("bandwidth_mb_s", sa.Double(), nullable=True),
        sa.Column("device_cycles", INTEGER, nullable=True),
        sa.Column("cores", INTEGER, nullable=True),
        sa.Column("max_abs_error", sa.Double(), nullable=True),
        sa.Column("pcc", sa.Double(), nullable=True),
        sa.Column("flops", sa.Double(), nullable=True),
        sa.Column("peak_share", sa.Double(), nullable=True),
        sa.Column("clock_mhz", sa.Double(), nullable=True),
        sa.Column("temperature_c", sa.Double(), nullable=True),
        sa.Column("power_w", sa.Double(), nullable=True),
        sa.Column("neighbours", INTEGER, nullable=True),
        sa.CheckConstraint(
            "(verified AND fidelity = 'measured') OR (time_s IS NULL AND bandwidth_mb_s IS NULL)",
            name="ck_results_only_real_times",
        ),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("fk_results_job_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_results")),
        sa.UniqueConstraint("job_id", "case", name=op.f("uq_results_job_id_case")),
    )
    op.create_index("ix_results_arch", "results", ["arch", "created_at", "id"])
    op.create_index("ix_results_backend", "results", ["backend", "created_at", "id"])
    op.create_index("ix_results_card", "results", ["card", "created_at", "id"])
    op.create_index("ix_results_created_at", "results", ["created_at", "id"])
    op.create_index("ix_results_device", "results", ["device", "created_at", "id"])
    op.create_index(
        "ix_results_failed",
        "results",
        ["created_at", "id"],
        postgresql_where=sa.text("NOT verified"),
        sqlite_where=sa.text("verified = 0"),
    )
    op.create_index("ix_results_fidelity", "results", ["fidelity", "created_at", "id"])
    op.create_index(op.f("ix_results_fingerprint"), "results", ["fingerprint"])
    op.create_index("ix_results_kernel", "results", ["kernel", "created_at", "id"])
    op.create_index("ix_results_kind", "results", ["kind", "created_at", "id"])
    op.create_index(
        "ix_results_series",
        "results",
        ["series", "created_at", "id", "device", "time_s", "device_cycles"],
    )
    op.create_index("ix_results_user", "results", ["user", "created_at", "id"])
    op.create_table(
        "changes",
        sa.Column("result_id", INTEGER, nullable=False),
        sa.Column("series", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("slower", sa.Boolean(), nullable=False),
        sa.Column("before", sa.Double(), nullable=False),
        sa.Column("after", sa.Double(), nullable=False),
        sa.Column("previous_id", INTEGER, nullable=False),
        sa.Column("near_from", TIME, nullable=False),
        sa.Column("near_until", TIME, nullable=False),
        sa.ForeignKeyConstraint(
            ["previous_id"], ["results.id"], name=op.f("fk_changes_previous_id")
        ),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name=op.f("fk_changes_result_id")),
        sa.ForeignKeyConstraint(["series"], ["series.id"], name=op.f("fk_changes_series")),
        sa.PrimaryKeyConstraint("result_id", name=op.f("pk_changes")),
    )
    op.create_index("ix_changes_created_at", "changes", ["created_at", "result_id"])
    op.create_index(op.f("ix_changes_series"), "changes", ["series"])
