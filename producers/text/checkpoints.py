"""Finding a pretrained model's files, and holding a space to the revision it was fitted with."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.utils import filter_repo_objects

from tiffin.errors import TiffinError
from tiffin.files import write_text

# Settings, vocabularies and safetensors: never pickles or code.
WANTED = ["*.json", "*.safetensors", "*merges.txt", "*vocab.txt", "*.model"]
UNWANTED = [".*", "onnx/*", "openvino/*", "coreml/*", "original/*", "runs/*", "*_results.json", "trainer_state.json"]


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    revision: str
    """The hub's commit, or a digest of a folder's files."""


def locate(name: str, pin: Path | None = None) -> Checkpoint:
    """A model by hub name or folder, downloaded if need be.

    The first call with a `pin` records the revision in that file. Later ones give that revision or refuse.
    """
    pinned = json.loads(pin.read_bytes())["revision"] if pin and pin.exists() else None
    folder = Path(name).expanduser()
    if folder.is_dir():
        revision = _digest(folder)
    elif folder.is_absolute() or name.startswith("."):
        raise TiffinError(f'Model "{name}": there is no such folder. Check [models] in tiffin.toml.')
    else:
        folder = _download(name, pinned)
        revision = folder.name
    if not any(folder.rglob("*.safetensors")):
        raise TiffinError(f'Model "{name}" has no safetensors weights, and pickled ones are never loaded. Convert it.')
    if pinned not in (None, revision):
        raise TiffinError(
            f'Model "{name}" has changed since the space was fitted, so its vectors would not match the stored ones. '
            "Restore the model, or make a new space with `tiffin fit`."
        )
    if pin and not pinned:
        write_text(pin, json.dumps({"name": name, "revision": revision}))
    return Checkpoint(name, folder.absolute(), revision)


@contextmanager
def loading(checkpoint: Checkpoint) -> Iterator[Path]:
    """Yield the model's folder, which a cluster's worker may first have to download. Name the model if that fails."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    folder = checkpoint.folder if checkpoint.folder.is_dir() else _download(checkpoint.name, checkpoint.revision)
    try:
        yield folder
    except Exception as error:  # Tokenizers, safetensors and transformers share no narrower class.
        raise TiffinError(f'Model "{checkpoint.name}" could not be loaded: {_first_line(error)}') from error


def _download(name: str, revision: str | None) -> Path:
    def fetch(offline: bool) -> Path:
        return Path(
            snapshot_download(
                name, revision=revision, allow_patterns=WANTED, ignore_patterns=UNWANTED, local_files_only=offline
            )
        )

    try:
        try:
            return fetch(offline=True)
        except OSError:
            return fetch(offline=False)
    except Exception as error:  # The hub client lets its HTTP library's errors through.
        raise TiffinError(
            f'Model "{name}" could not be downloaded: {_first_line(error)} '
            "Check the name and the network, or set a local folder under [models] in tiffin.toml."
        ) from error


def _digest(folder: Path) -> str:
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    files = [folder / name for name in filter_repo_objects(names, allow_patterns=WANTED, ignore_patterns=UNWANTED)]
    return hashlib.sha256(b"".join(_file_digest(path, path.stat().st_ctime_ns) for path in files)).hexdigest()


@cache
def _file_digest(path: Path, changed_at: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]
