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
    host: Annotated[
        str | None, typer.Option(help="Address to listen on; loopback unless there are keys.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[int | None, typer.Option(help="Port; 0 takes a free one.", show_default="8000")] = None,
) -> None:
    """Serve the console and the HTTP API until Ctrl-C. Without DLMSVDD_BROKER_URL it runs its jobs too."""
    from dlmsvdd.service.api.server import serving
    from dlmsvdd.service.logs import start_logging
    from dlmsvdd.service.settings import Settings

    settings = Settings.load(home=home, host=host, port=port)
    start_logging(settings.log_format)
    stop_on_sigterm()
    with suppress(KeyboardInterrupt), serving(settings) as service:
        logging.getLogger(__name__).info(
            "Serving %s at %s (the console; routes at /docs). Ctrl-C stops it.", service.home, service.url
        )
        service.wait()


def stop_on_sigterm() -> None:
    """Make a supervisor's request to stop act as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
