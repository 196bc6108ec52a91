"""The conditions under which each scored image was taken, for the drift alarm."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("scores", sa.Column("conditions", sa.JSON(none_as_null=True)))
