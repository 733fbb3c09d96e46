"""Where results and findings come from, later measurements of a finding, and the answers that forms got."""

import re

import sqlalchemy as sa
from alembic import op

revision = "004"
down_revision = "003"


def upgrade() -> None:
    op.create_table(
        "form_answers",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("answer", sa.LargeBinary()),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_form_answers"),
    )
    op.add_column("tokens", sa.Column("claims", sa.Text()))
    op.add_column("branches", sa.Column("tags", sa.JSON()))
    op.add_column("changes", sa.Column("contexts", sa.JSON()))
    op.add_column("changes", sa.Column("pipeline", sa.BigInteger()))

    # Written out, since Alembic would copy the whole table on SQLite to give it a key.
    op.execute(
        "ALTER TABLE results ADD COLUMN worker_id INTEGER CONSTRAINT fk_results_worker_id REFERENCES workers (id)"
    )
    # A split run was put down to its first shard's worker. Which of them measured a case was not kept.
    op.execute(
        "UPDATE reports SET worker_id = NULL WHERE EXISTS (SELECT 1 FROM jobs WHERE jobs.run_id = reports.run_id"
        " AND jobs.target = reports.target AND jobs.state = 'done' AND jobs.worker_id != reports.worker_id)"
    )

    op.add_column("findings", sa.Column("report_id", sa.Integer()))
    op.add_column("findings", sa.Column("repeats", sa.JSON()))
    op.add_column("findings", sa.Column("fixed_after", sa.Text()))
    _link_findings_to_reports()
    with op.batch_alter_table("findings") as findings:
        findings.alter_column("report_id", existing_type=sa.Integer(), nullable=False)
        findings.create_foreign_key("fk_findings_report_id", "reports", ["report_id"], ["id"])
        findings.create_index("ix_findings_report_id", ["report_id"])


def _link_findings_to_reports() -> None:
    """Each gets the report that its summary came from, though a rerun or a later push may have become its run."""
    connection = op.get_bind()
    # The run that it names, those that it repeats, and the runs of its pull request.
    candidates = sa.text(
        "WITH RECURSIVE tries (id) AS (SELECT id FROM runs WHERE id IN (:run, :named)"
        " UNION SELECT retry_of FROM runs JOIN tries ON runs.id = tries.id)"
        " SELECT id, run_id, hardware_id, header FROM reports WHERE run_id IN (SELECT id FROM tries"
        " UNION SELECT run_id FROM changes WHERE project_id = :project AND pull_request = :request) ORDER BY id"
    ).columns(header=sa.JSON())
    for finding in connection.execute(sa.text("SELECT * FROM findings")).all():
        part = re.fullmatch(r"(?s)(.*) \(in run (\d+)\)", finding.summary)
        summary, named = (part[1], int(part[2])) if part else (finding.summary, finding.run_id)
        asked = {"run": finding.run_id, "named": named, "project": finding.project_id, "request": finding.pull_request}
        fits = {
            report.id: (
                report.hardware_id == finding.hardware_id,
                summary in (each["summary"] for each in report.header["findings"]),
                report.run_id == named,
            )
            for report in connection.execute(candidates, asked)
        }
        link = sa.text("UPDATE findings SET report_id = :report WHERE id = :id")
        connection.execute(link, {"report": max(fits, key=fits.__getitem__), "id": finding.id})
