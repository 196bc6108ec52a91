"""`dlmsvdd demo`."""

from contextlib import suppress
from typing import Annotated

import typer

from dlmsvdd.errors import ConfigError
from dlmsvdd.service.cli.serve import Home, stop_on_sigterm


def demo(
    home: Home = None,
    port: Annotated[
        int | None, typer.Option(help="Port to listen on.", show_default="8000, or a free one if that is taken")
    ] = None,
    exit_when_done: Annotated[bool, typer.Option("--exit", help="Stop after printing the results.")] = False,
    line: Annotated[
        bool, typer.Option("--line", help="Then replay the cells as a line, for the Stations page.")
    ] = False,
) -> None:
    """Train on real solar-cell images through the service, score held-out cells over HTTP, and keep serving."""
    from dlmsvdd.service.cli.display import progress_bars
    from dlmsvdd.service.demo.cells import CREDIT, choose_cells
    from dlmsvdd.service.demo.line import replay
    from dlmsvdd.service.demo.tour import MODEL, connect, score_cells, serving_anywhere, summary, train_on
    from dlmsvdd.service.settings import Settings

    if line and exit_when_done:
        raise ConfigError("give either --line or --exit, not both")
    settings = Settings.load(home=home, port=port)
    training, held_out = choose_cells()
    stop_on_sigterm()
    with serving_anywhere(settings) as service, connect(service.url, settings) as client:
        typer.echo(f"{CREDIT}\n\nServing {service.home} at {service.url}", err=True)
        with progress_bars() as progress:
            version = train_on(client, training, progress)
            results = score_cells(client, version, held_out, progress)
        typer.echo(summary(service.url, version, held_out, results, keyed=client.access().key_name is not None))
        if exit_when_done:
            typer.echo(
                f"\nStopped. `dlmsvdd serve` on the home folder {service.home} serves the model again.", err=True
            )
            return
        with suppress(KeyboardInterrupt):
            typer.echo(f"\nStill serving, until Ctrl-C. The console has {MODEL} ready:\n  {service.url}/", err=True)
            for _ in replay(client, held_out) if line else ():
                pass
            service.wait()
