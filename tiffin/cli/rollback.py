from tiffin.cli.options import HERE, AsJson, Directory
from tiffin.cli.output import show
from tiffin.workspace import Workspace


def rollback(directory: Directory = HERE, as_json: AsJson = False) -> None:
    """Make the previous live release live again."""
    from tiffin.pipeline.rollback import rollback

    release = rollback(Workspace(directory))
    show({"live": release.name, "space": release.space}, as_json)
