from typing import Annotated

from typer import Argument, FileBinaryRead

from tiffin.cli.options import HERE, AsJson, Directory
from tiffin.cli.output import show
from tiffin.workspace import Workspace


def send(
    messages: Annotated[FileBinaryRead, Argument(help="A file with one JSON message a line; - for standard input.")],
    directory: Directory = HERE,
    as_json: AsJson = False,
) -> None:
    """Send context and item messages to Kafka. If one is invalid, none is sent."""
    from tiffin.pipeline.send import send

    show({"sent": send(Workspace(directory), messages, messages.name)}, as_json)
