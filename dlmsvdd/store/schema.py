"""The tables as this release reads them. A change here needs a migration. Times are seconds since 1970."""

from sqlalchemy import (
    JSON,
    Column,
    Double,
    ForeignKey,
    ForeignKeyConstraint,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
)

# SQLite can only alter a constraint that has a name.
metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(referred_table_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
    }
)

datasets = Table(
    "datasets",
    metadata,
    Column("id", Text, primary_key=True),
    Column("counts", JSON, nullable=False),
    Column("readings", JSON, nullable=False),  # how each folder or label was understood
    Column("skipped", JSON, nullable=False),  # [{file, reason}]
    Column("created_at", Double, nullable=False),
)

samples = Table(
    "samples",
    metadata,
    Column("dataset", Text, ForeignKey("datasets.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("image", Text, nullable=False),  # SHA-256 of a blob
    Column("mask", Text),  # SHA-256 of a blob
    Column("kind", Text),  # of anomaly; null for a normal image
    Column("group", Text),
    Column("variant", Text),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("model", Text, nullable=False),
    Column("dataset", Text, ForeignKey("datasets.id"), nullable=False),
    Column("config", JSON, nullable=False),  # as submitted; the version holds it with defaults filled in
    Column("idempotency_key", Text, unique=True),
    Column("state", Text, nullable=False),
    Column("attempt", Integer, nullable=False),  # the fence, so it only ever rises
    Column("attempts_left", Integer, nullable=False),
    Column("lease_expires_at", Double),
    Column("last_event", Integer, nullable=False),
    Column("progress", JSON(none_as_null=True)),  # {phase, done, total}
    Column("version", Integer),
    Column("error", Text),
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double),
    Index("ix_jobs_state", "state", "created_at"),
)

job_events = Table(
    "job_events",
    metadata,
    Column("job", Text, ForeignKey("jobs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("type", Text, nullable=False),
    Column("data", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
)

models = Table(
    "models",
    metadata,
    Column("name", Text, primary_key=True),
    Column("latest_version", Integer, nullable=False),  # a counter, so that no number is ever given twice
    Column("created_at", Double, nullable=False),
)

versions = Table(
    "versions",
    metadata,
    Column("model", Text, ForeignKey("models.name"), primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("job", Text, ForeignKey("jobs.id"), unique=True),
    Column("files", JSON, nullable=False),  # file name in the saved model -> SHA-256 of a blob
    Column("config", JSON, nullable=False),
    Column("threshold", Double, nullable=False),
    Column("record", JSON, nullable=False),  # the detector's record of its training
    Column("created_at", Double, nullable=False),
)

aliases = Table(
    "aliases",
    metadata,
    Column("model", Text, primary_key=True),
    Column("alias", Text, primary_key=True),
    Column("version", Integer, nullable=False),
    ForeignKeyConstraint(["model", "version"], ["versions.model", "versions.version"]),
)
