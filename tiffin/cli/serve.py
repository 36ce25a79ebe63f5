import signal
import sys
from typing import Annotated

from typer import Option

from tiffin.cli.options import HERE, AsJson, Directory
from tiffin.workspace import Workspace


def serve(
    host: Annotated[str, Option(help="The address. Any but loopback needs a token in TIFFIN_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    directory: Directory = HERE,
    as_json: AsJson = False,
) -> None:
    """Rank and recommend over HTTP, with whichever release is live."""
    # uvicorn finishes the requests in hand, then raises the signal again.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

    from tiffin.pipeline.serve import serve

    serve(Workspace(directory), host, port)
