"""The default branch as workers see it, what each push was compared with, and the removal of projects."""

import sqlalchemy as sa
from alembic import op

revision = "003"
down_revision = "002"


def upgrade() -> None:
    op.create_table(
        "branches",
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("line", sa.JSON()),
        sa.Column("seen_at", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_branches_project_id"),
        sa.PrimaryKeyConstraint("project_id", name="pk_branches"),
    )
    op.create_table(
        "used_ids",
        sa.Column("table_name", sa.Text(), nullable=False),
        sa.Column("highest", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("table_name", name="pk_used_ids"),
    )
    op.add_column("projects", sa.Column("former_names", sa.JSON()))
    op.add_column("projects", sa.Column("repository_changed_at", sa.DateTime(timezone=True)))
    op.add_column("changes", sa.Column("compared_with", sa.Text()))
    op.execute("UPDATE changes SET compared_with = base WHERE kind = 'push'")
    op.add_column("annexes", sa.Column("base_failed", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("ended_runs", sa.Column("failed", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("findings", sa.Column("sizes", sa.JSON()))
    op.add_column("findings", sa.Column("layers", sa.JSON()))
    op.add_column("findings", sa.Column("may_be_fixed", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("findings", sa.Column("triaged_by", sa.Text()))
    op.create_index("ix_runs_project_id_purpose", "runs", ["project_id", "purpose"])
    # Or removing a project would search these tables once for each row that it deletes.
    keys = {
        "runs": "retry_of",
        "logs": "job_id",
        "deliveries": "change_id",
        "searches": "run_id",
        "findings": "search_id",
    }
    for table, column in keys.items():
        op.create_index(f"ix_{table}_{column}", table, [column])
