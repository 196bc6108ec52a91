"""Labels that can be corrected, comparisons, and the scoring history."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("datasets", sa.Column("name", sa.Text))
    with op.batch_alter_table("samples") as samples:
        samples.add_column(sa.Column("until", sa.Integer))
        samples.add_column(sa.Column("source", sa.Text, nullable=False, server_default="upload"))
        samples.add_column(sa.Column("key_name", sa.Text))
        samples.add_column(sa.Column("labelled_at", sa.Double))
        samples.drop_constraint("pk_samples", type_="primary")
        samples.create_primary_key("pk_samples", ["dataset", "position", "snapshot"])
    op.create_index("ix_samples_image", "samples", ["dataset", "image"])

    op.add_column("jobs", sa.Column("against", sa.Integer))
    for name in ("holdout", "epochs", "comparison"):
        op.add_column("jobs", sa.Column(name, sa.JSON(none_as_null=True)))
    op.add_column("versions", sa.Column("trained_by", sa.Text))
    op.add_column("versions", sa.Column("based_on", sa.Integer))
    op.execute("UPDATE versions SET trained_by = job")

    op.create_table(
        "retention",
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("keep_images", sa.Boolean, nullable=False),
        sa.Column("max_results", sa.Integer, nullable=False),
        sa.Column("max_days", sa.Double, nullable=False),
        sa.ForeignKeyConstraint(["model"], ["models.name"], name="fk_retention_models"),
        sa.PrimaryKeyConstraint("model", name="pk_retention"),
    )
    op.create_table(
        "scores",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("file", sa.Text, nullable=False),
        sa.Column("part_id", sa.Text),
        sa.Column("metadata", sa.JSON(none_as_null=True)),
        sa.Column("score", sa.Double),
        sa.Column("threshold", sa.Double),
        sa.Column("p_value", sa.Double),
        sa.Column("verdict", sa.Text),
        sa.Column("kind", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("certainty", sa.Double),
        sa.Column("luck", sa.Double, nullable=False),
        sa.Column("image", sa.Text),
        sa.Column("label", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.ForeignKeyConstraint(["model"], ["models.name"], name="fk_scores_models"),
        sa.PrimaryKeyConstraint("id", name="pk_scores"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_scores_model", "scores", ["model", "id"])
    op.create_index("ix_scores_time", "scores", ["model", "created_at"])
    op.create_index("ix_scores_part", "scores", ["model", "part_id"])
    op.create_index("ix_scores_image", "scores", ["image"])
