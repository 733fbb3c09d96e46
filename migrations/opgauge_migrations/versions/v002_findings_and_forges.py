"""Deliveries, findings, bisections and the commit graph."""

import sqlalchemy as sa
from alembic import op

revision = "002"
down_revision = "001"


def upgrade() -> None:
    op.create_table(
        "automations",
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("settings", sa.JSON(), nullable=False),
        sa.Column("service_url", sa.Text()),
        sa.Column("default_branch", sa.Text()),
        sa.Column("scheduled_at", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_automations_project_id"),
        sa.PrimaryKeyConstraint("project_id", name="pk_automations"),
    )
    op.create_table(
        "chores",
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True)),
        sa.Column("held_until", sa.DateTime(timezone=True)),
        sa.Column("flow", sa.Text()),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("problem", sa.Text()),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_chores_project_id"),
        sa.PrimaryKeyConstraint("project_id", "kind", name="pk_chores"),
    )
    op.create_table(
        "comments",
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_comments_project_id"),
        sa.PrimaryKeyConstraint("project_id", "subject", name="pk_comments"),
    )
    op.create_table(
        "commits",
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("sha", sa.Text(), nullable=False),
        sa.Column("parents", sa.JSON(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("committed_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("position", sa.Integer()),
        sa.Column("imported", sa.Boolean(), nullable=False),
        sa.Column("claimed_position", sa.Integer()),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_commits_project_id"),
        sa.PrimaryKeyConstraint("project_id", "sha", name="pk_commits"),
    )
    op.create_index(
        "ix_commits_project_id_position_imported_committed_at",
        "commits",
        ["project_id", "position", "imported", "committed_at"],
    )
    op.create_table(
        "annexes",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("commits", sa.JSON(), nullable=False),
        sa.Column("reproducers", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_annexes_run_id"),
        sa.PrimaryKeyConstraint("run_id", name="pk_annexes"),
    )
    op.create_table(
        "changes",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("head", sa.Text(), nullable=False),
        sa.Column("base", sa.Text()),
        sa.Column("branch", sa.Text(), nullable=False),
        sa.Column("default_branch", sa.Text()),
        sa.Column("pull_request", sa.Integer()),
        sa.Column("fork", sa.Boolean(), nullable=False),
        sa.Column("source_project", sa.Integer()),
        sa.Column("source_branch", sa.Text()),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True)),
        sa.Column("merged_as", sa.Text()),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Integer()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("unanswered", sa.Integer(), nullable=False),
        sa.Column("status_posted", sa.Text()),
        sa.Column("refusals", sa.Integer(), nullable=False),
        sa.Column("retry_at", sa.DateTime(timezone=True)),
        sa.Column("problem", sa.Text()),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_changes_project_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_changes_run_id"),
        sa.PrimaryKeyConstraint("id", name="pk_changes"),
        sa.UniqueConstraint("project_id", "key", name="uq_changes_project_id_key"),
    )
    op.create_index("ix_changes_project_id_head", "changes", ["project_id", "head"])
    op.create_index("ix_changes_project_id_pull_request", "changes", ["project_id", "pull_request"])
    op.create_index("ix_changes_project_id_unanswered", "changes", ["project_id", "unanswered"])
    op.create_index("ix_changes_run_id", "changes", ["run_id"])
    op.create_table(
        "ended_runs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_ended_runs_run_id"),
        sa.PrimaryKeyConstraint("id", name="pk_ended_runs"),
    )
    op.create_index("ix_ended_runs_run_id", "ended_runs", ["run_id"])
    op.create_table(
        "searches",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("goal", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("hardware_id", sa.Integer(), nullable=False),
        sa.Column("start", sa.JSON(), nullable=False),
        sa.Column("most_builds", sa.Integer(), nullable=False),
        sa.Column("builds", sa.Integer(), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(["hardware_id"], ["hardware.id"], name="fk_searches_hardware_id"),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_searches_project_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_searches_run_id"),
        sa.PrimaryKeyConstraint("id", name="pk_searches"),
    )
    op.create_table(
        "deliveries",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("forge", sa.Text(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("delivery_id", sa.Text()),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("change_id", sa.Integer()),
        sa.ForeignKeyConstraint(["change_id"], ["changes.id"], name="fk_deliveries_change_id"),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_deliveries_project_id"),
        sa.PrimaryKeyConstraint("id", name="pk_deliveries"),
    )
    op.create_index("ix_deliveries_project_id_id", "deliveries", ["project_id", "id"])
    op.create_table(
        "findings",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("hardware_id", sa.Integer(), nullable=False),
        sa.Column("pull_request", sa.Integer()),
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("search_id", sa.Integer()),
        sa.Column("op", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("rank", sa.Text(), nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("cases", sa.JSON(), nullable=False),
        sa.Column("size", sa.Double(), nullable=False),
        sa.Column("reproducer", sa.Text()),
        sa.Column("good", sa.Text(), nullable=False),
        sa.Column("bad", sa.Text(), nullable=False),
        sa.Column("suspects", sa.JSON(), nullable=False),
        sa.Column("culprit", sa.Text()),
        sa.Column("undecided", sa.Text()),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("note", sa.Text()),
        sa.Column("muted_until", sa.DateTime(timezone=True)),
        sa.Column("fixed_by", sa.Text()),
        sa.Column("opened_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("closed_at", sa.DateTime(timezone=True)),
        sa.Column("announced_at", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(["hardware_id"], ["hardware.id"], name="fk_findings_hardware_id"),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name="fk_findings_project_id"),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_findings_run_id"),
        sa.ForeignKeyConstraint(["search_id"], ["searches.id"], name="fk_findings_search_id"),
        sa.PrimaryKeyConstraint("id", name="pk_findings"),
    )
    op.create_index("ix_findings_project_id_state", "findings", ["project_id", "state"])
    op.create_index("ix_findings_run_id", "findings", ["run_id"])
    op.create_table(
        "search_steps",
        sa.Column("run_id", sa.Integer(), nullable=False),
        sa.Column("search_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_search_steps_run_id"),
        sa.ForeignKeyConstraint(["search_id"], ["searches.id"], name="fk_search_steps_search_id"),
        sa.PrimaryKeyConstraint("run_id", name="pk_search_steps"),
    )
    op.create_index("ix_search_steps_search_id", "search_steps", ["search_id"])
