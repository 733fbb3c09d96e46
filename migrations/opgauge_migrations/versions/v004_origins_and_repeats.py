"""Where results and findings come from, later measurements of a finding, and the answers that forms got."""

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
