"""The objects that a view has put in a bucket, so that none is forgotten and no one else's is deleted.

Each is noted in the workspace before its first byte is sent, and the note is removed after the object is.
"""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from tiffin.config.stores import BucketConfig
from tiffin.files import write_text
from tiffin.stores.bucket import Link
from tiffin.workspace import Workspace

_NOTES = ".uploads"


@contextmanager
def upload(view_folder: Path, name: str, bucket: BucketConfig, link_path: Path) -> Iterator[pa.NativeFile]:
    """Yield a new object to write. The link to it is written only once it is whole."""
    # Workspaces that share a prefix can have spaces of one name.
    link = Link(bucket=bucket, name=f"{name}_{uuid.uuid4().hex}.parquet")
    write_text(view_folder.with_suffix(_NOTES) / f"{link.name}.json", link.model_dump_json())
    with link.writing() as file:
        yield file
    link_path.write_text(link.model_dump_json(), encoding="utf-8")


def delete_unlinked(view_folder: Path) -> None:
    """Delete the objects of parts that were replaced, merged or never committed. For the view's only writer."""
    if notes := list(view_folder.with_suffix(_NOTES).glob("*.json")):
        linked = {link.name for link in map(Link.at, view_folder.glob("*.parquet")) if link}
        for note in notes:
            if note.stem not in linked:
                _delete(note)


def delete_unrecorded_spaces(workspace: Workspace) -> None:
    """Delete the folders of spaces that were pruned or never finished, each after its objects."""
    for folder in set(workspace.state.glob("spaces/*/")) - {space.folder for space in workspace.spaces()}:
        for note in list(folder.glob(f"features/*{_NOTES}/*.json")):
            _delete(note)
        shutil.rmtree(folder)


def _delete(note: Path) -> None:
    Link.model_validate_json(note.read_bytes()).delete()
    note.unlink()
