"""`dlmsvdd serve`."""

import logging
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

Home = Annotated[
    Path | None, typer.Option(help="Folder for datasets, jobs and models.", show_default="~/.dlmsvdd", metavar="DIR")
]


def serve(
    home: Home = None,
    host: Annotated[str | None, typer.Option(help="Loopback address to listen on.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(help="Port; 0 takes a free one.", show_default="8000")] = None,
) -> None:
    """Serve the HTTP API and run its training jobs, until Ctrl-C."""
    from service.api.server import serving
    from service.settings import Settings

    settings = Settings.load(home=home, host=host, port=port)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for name in ("workers", "uvicorn.access"):
        logging.getLogger(name).setLevel(logging.INFO)
    stop_on_sigterm()
    with suppress(KeyboardInterrupt), serving(settings) as service:
        typer.echo(f"Serving {service.home} at {service.url} (routes at /docs). Ctrl-C stops it.", err=True)
        service.wait()


def stop_on_sigterm() -> None:
    """Make a supervisor's request to stop act as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
