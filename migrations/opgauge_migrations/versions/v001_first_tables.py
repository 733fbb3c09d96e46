"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "cases",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("op", sa.Text(), nullable=False),
        sa.Column("dtype", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_cases"),
        sa.UniqueConstraint("name", "op", "dtype", name="uq_cases_name_op_dtype"),
    )
    op.create_table(
        "hardware",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("fingerprint", sa.Text(), nullable=False),
        sa.Column("description", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_hardware"),
        sa.UniqueConstraint("fingerprint", name="uq_hardware_fingerprint"),
    )
    op.create_table(
        "projects",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("repository", sa.Text(), nullable=False),
        sa.Column("suite_path", sa.Text()),
        sa.Column("suite_text", sa.Text()),
        sa.Column("packages", sa.JSON(), nullable=False),
        sa.Column("webhook_secret", sa.Text()),
        sa.Column("forge", sa.JSON()),
        sa.Column("public", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_projects"),
        sa.UniqueConstraint("name", name="uq_projects_name"),
    )
    op.create_table(
        "replicas",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("last_seen_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_replicas"),
    )
    op.create_table(
        "software",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("versions", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_software"),
        sa.UniqueConstraint("digest", name="uq_software_digest"),
    )
    op.create_table(
        "tokens",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("scopes", sa.JSON(), nullable=False),
        sa.Column("role", sa.Text()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revoked_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("id", name="pk_tokens"),
        sa.UniqueConstraint("digest", name="uq_tokens_digest"),
    )
    op.create_table(
        "builds",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text()),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("used_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_builds_project_id"),
        sa.PrimaryKeyConstraint("id", name="pk_builds"),
        sa.UniqueConstraint("project_id", "key", name="uq_builds_project_id_key"),
    )
    op.create_table(
        "passes",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("token_id", sa.Integer(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name="fk_passes_token_id"),
        sa.PrimaryKeyConstraint("digest", name="pk_passes"),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("head", sa.Text(), nullable=False),
        sa.Column("base", sa.Text()),
        sa.Column("hardware", sa.JSON(), nullable=False),
        sa.Column("checks", sa.JSON()),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("shards", sa.Integer()),
        sa.Column("untrusted", sa.Boolean(), nullable=False),
        sa.Column("fingerprint", sa.Text()),
        sa.Column("case_ids", sa.JSON()),
        sa.Column("errand", sa.JSON()),
        sa.Column("head_commit", sa.Text()),
        sa.Column("base_commit", sa.Text()),
        sa.Column("retry_of", sa.Integer()),
        sa.Column("idempotency_key", sa.Text()),
        sa.Column("flow", sa.Text(), nullable=False),
        sa.Column("flow_began", sa.Boolean(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("verdict", sa.Text()),
        sa.Column("message", sa.Text()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_runs_project_id"),
        sa.ForeignKeyConstraint(["retry_of"], ["runs.id"], name="fk_runs_retry_of"),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
        sa.UniqueConstraint("project_id", "idempotency_key", name="uq_runs_project_id_idempotency_key"),
    )
    op.create_index("ix_runs_project_id_id", "runs", ["project_id", "id"])
    op.create_index("ix_runs_status", "runs", ["status"])
    op.create_table(
        "workers",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("labels", sa.JSON(), nullable=False),
        sa.Column("hardware_id", sa.Integer(), nullable=False),
        sa.Column("devices", sa.JSON(), nullable=False),
        sa.Column("token_id", sa.Integer(), nullable=False),
        sa.Column("takes_forks", sa.Boolean(), nullable=False),
        sa.Column("drained", sa.Boolean(), nullable=False),
        sa.Column("trouble", sa.JSON()),
        sa.Column("last_seen_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("online_until", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revoked_at", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(["hardware_id"], ["hardware.id"], name="fk_workers_hardware_id"),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name="fk_workers_token_id"),
        sa.PrimaryKeyConstraint("id", name="pk_workers"),
        sa.UniqueConstraint("name", name="uq_workers_name"),
    )
    op.create_index("ix_workers_online_until", "workers", ["online_until"])
    op.create_table(
        "build_pieces",
        sa.Column("build_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["build_id"], ["builds.id"], name="fk_build_pieces_build_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("build_id", "number", name="pk_build_pieces"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("target", sa.Integer(), nullable=False),
        sa.Column("shards", sa.Integer(), nullable=False),
        sa.Column("shard", sa.Integer(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("hardware", sa.Text()),
        sa.Column("machine_id", sa.Integer()),
        sa.Column("untrusted", sa.Boolean(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("split_into", sa.Integer()),
        sa.Column("note", sa.Text()),
        sa.Column("worker_id", sa.Integer()),
        sa.Column("token_id", sa.Integer()),
        sa.Column("lease_digest", sa.Text()),
        sa.Column("lease_expires_at", sa.DateTime(timezone=True)),
        sa.Column("progress", sa.JSON()),
        sa.Column("logged", sa.Integer(), nullable=False),
        sa.Column("offered_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("claimed_at", sa.DateTime(timezone=True)),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(["machine_id"], ["hardware.id"], name="fk_jobs_machine_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_jobs_run_id"),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name="fk_jobs_token_id"),
        sa.ForeignKeyConstraint(["worker_id"], ["workers.id"], name="fk_jobs_worker_id"),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
        sa.UniqueConstraint("lease_digest", name="uq_jobs_lease_digest"),
        sa.UniqueConstraint(
            "run_id", "target", "shards", "shard", "attempt", name="uq_jobs_run_id_target_shards_shard_attempt"
        ),
    )
    op.create_index("ix_jobs_state_priority_run_id", "jobs", ["state", "priority", "run_id"])
    op.create_table(
        "reports",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("target", sa.Integer(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("thinned", sa.Boolean(), nullable=False),
        sa.Column("hardware_id", sa.Integer()),
        sa.Column("worker_id", sa.Integer()),
        sa.Column("method", sa.Integer(), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("base_commit", sa.Text()),
        sa.Column("head_commit", sa.Text()),
        sa.Column("base_software_id", sa.Integer()),
        sa.Column("head_software_id", sa.Integer()),
        sa.Column("summary", sa.JSON(), nullable=False),
        sa.Column("header", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["base_software_id"], ["software.id"], name="fk_reports_base_software_id"),
        sa.ForeignKeyConstraint(["hardware_id"], ["hardware.id"], name="fk_reports_hardware_id"),
        sa.ForeignKeyConstraint(["head_software_id"], ["software.id"], name="fk_reports_head_software_id"),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_reports_project_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_reports_run_id"),
        sa.ForeignKeyConstraint(["worker_id"], ["workers.id"], name="fk_reports_worker_id"),
        sa.PrimaryKeyConstraint("id", name="pk_reports"),
        sa.UniqueConstraint("run_id", "target", name="uq_reports_run_id_target"),
    )
    op.create_index("ix_reports_head_commit", "reports", ["head_commit"])
    op.create_index("ix_reports_project_id_hardware_id_id", "reports", ["project_id", "hardware_id", "id"])
    op.create_index("ix_reports_thinned_id", "reports", ["thinned", "id"])
    op.create_table(
        "evidence",
        sa.Column("report_id", sa.Integer(), nullable=False),
        sa.Column("case_id", sa.Integer(), nullable=False),
        sa.Column("compressed", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["case_id"], ["cases.id"], name="fk_evidence_case_id"),
        sa.ForeignKeyConstraint(["report_id"], ["reports.id"], name="fk_evidence_report_id"),
        sa.PrimaryKeyConstraint("report_id", "case_id", name="pk_evidence"),
    )
    op.create_table(
        "logs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("job_id", sa.Integer(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_logs_job_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_logs_run_id"),
        sa.PrimaryKeyConstraint("id", name="pk_logs"),
    )
    op.create_index("ix_logs_run_id_id", "logs", ["run_id", "id"])
    op.create_table(
        "results",
        sa.Column("report_id", sa.Integer(), nullable=False),
        sa.Column("case_id", sa.Integer(), nullable=False),
        sa.Column("base_max_error", sa.Double()),
        sa.Column("base_rms_error", sa.Double()),
        sa.Column("base_max_absolute_error", sa.Double()),
        sa.Column("base_tolerance_share", sa.Double()),
        sa.Column("base_outputs", sa.BigInteger()),
        sa.Column("head_max_error", sa.Double()),
        sa.Column("head_rms_error", sa.Double()),
        sa.Column("head_max_absolute_error", sa.Double()),
        sa.Column("head_tolerance_share", sa.Double()),
        sa.Column("head_outputs", sa.BigInteger()),
        sa.Column("base_seconds", sa.Double()),
        sa.Column("head_seconds", sa.Double()),
        sa.Column("ratio", sa.Double()),
        sa.Column("ratio_low", sa.Double()),
        sa.Column("ratio_high", sa.Double()),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("base_within_tolerance", sa.Boolean()),
        sa.Column("head_within_tolerance", sa.Boolean()),
        sa.Column("accuracy_verdict", sa.Text()),
        sa.Column("latency_verdict", sa.Text()),
        sa.Column("rest", sa.JSON()),
        sa.ForeignKeyConstraint(["case_id"], ["cases.id"], name="fk_results_case_id"),
        sa.ForeignKeyConstraint(["report_id"], ["reports.id"], name="fk_results_report_id"),
        sa.PrimaryKeyConstraint("report_id", "case_id", name="pk_results"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "shards",
        sa.Column("job_id", sa.Integer(), nullable=False),
        sa.Column("compressed", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_shards_job_id"),
        sa.PrimaryKeyConstraint("job_id", name="pk_shards"),
    )
