"""Stations, and the id of each result that one sends, so that it is stored once."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("scores", sa.Column("frame", sa.Text))
    op.create_index("ix_scores_frame", "scores", ["model", "frame"], unique=True)
    op.create_table(
        "stations",
        sa.Column("id", sa.Text),
        sa.Column("status", sa.JSON, nullable=False),
        sa.Column("picture", sa.LargeBinary),
        sa.Column("seen_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_stations"),
    )
