import signal
from threading import Event
from typing import Annotated

from typer import Option

from tiffin.cli.options import HERE, AsJson, Directory
from tiffin.cli.output import show
from tiffin.workspace import Workspace


def stream(
    release: Annotated[str | None, Option(help="Keep this release's space fresh, not the live one's.")] = None,
    metrics_host: Annotated[str, Option(help="Where Prometheus finds the metrics.")] = "127.0.0.1",
    metrics_port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 0,
    directory: Directory = HERE,
    as_json: AsJson = False,
) -> None:
    """Apply context and item messages from Kafka, until stopped."""
    stop = Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())

    from tiffin.pipeline.stream import stream

    show(stream(Workspace(directory), stop, release, metrics_host, metrics_port), as_json)
