"""`dlmsvdd worker` and `dlmsvdd migrate`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, get_args

import typer

from dlmsvdd.errors import ConfigError
from dlmsvdd.service.cli.serve import Home


def worker(
    home: Home = None,
    queues: Annotated[str, typer.Option(help="cpu, gpu, or both with a comma.")] = "cpu",
    alive_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Touched every few seconds while the database answers.")
    ] = None,
) -> None:
    """Run a deployment's jobs, one at a time. Needs DLMSVDD_DATABASE_URL and DLMSVDD_BROKER_URL."""
    from dlmsvdd.replies import Queue
    from dlmsvdd.service.logs import start_logging
    from dlmsvdd.service.settings import Settings
    from dlmsvdd.workers.deployed import run_worker

    settings, names = Settings.load(home=home), [name.strip() for name in queues.split(",")]
    if not set(names) <= set(get_args(Queue)):
        raise ConfigError(f"--queues takes cpu, gpu or cpu,gpu, and not {queues!r}")
    if settings.broker_url is None:
        raise ConfigError("a worker needs DLMSVDD_BROKER_URL and DLMSVDD_DATABASE_URL; without them `serve` runs jobs")
    start_logging(settings.log_format)
    with closing(settings.open_store()) as store:
        code = run_worker(store, settings.broker_url.get_secret_value(), names, settings.lease_seconds, alive_file)
    raise typer.Exit(code)


def migrate(home: Home = None) -> None:
    """Create the database's tables or bring them up to date. `serve` and `worker` do so too when they start."""
    from dlmsvdd.service.settings import Settings

    Settings.load(home=home).open_store().close()
    typer.echo("The database is up to date.", err=True)
