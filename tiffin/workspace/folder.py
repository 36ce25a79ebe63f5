"""The workspace folder: what lies where, and which release is live."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from tiffin.config import read_config
from tiffin.errors import TiffinError
from tiffin.files import write_text
from tiffin.workspace.records import Release, Space

CONFIG_NAME = "tiffin.toml"

Named = TypeVar("Named", Space, Release)


def user_digest(user_id: str) -> str:
    """How an erased user is remembered without their ID. Equals DuckDB's `sha256(user_id)`."""
    return hashlib.sha256(user_id.encode()).hexdigest()


class Workspace:
    """A folder made by `tiffin init`."""

    def __init__(self, root: str | Path = ".") -> None:
        self.root = Path(root).resolve()
        if not (self.root / CONFIG_NAME).is_file():
            raise TiffinError(f"{self.root} has no {CONFIG_NAME}. Make a workspace with `tiffin init`, or pass -C DIR.")
        self.config = read_config(self.root / CONFIG_NAME)
        self.feature_repo = self.root / "feature_repo"
        self.state = self.root / "state"
        self.cache = self.state / "cache"
        self.pointer = self.state / "live.json"
        self.erasures = self.state / "erased"

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the only command that changes the workspace. Re-entrant, and released by a kill."""
        self.state.mkdir(exist_ok=True)
        lock = FileLock(self.state / "writer.lock", is_singleton=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise TiffinError(f"Another Tiffin command is writing to {self.root}. Try again when it ends.") from None
        try:
            yield
        finally:
            lock.release()

    def promoting(self) -> FileLock:
        """Held while the pointer is read and moved. Apart from `writing`, so that a rollback never waits for a job."""
        return FileLock(self.state / "pointer.lock")

    def space_path(self, name: str) -> Path:
        return self.state / "spaces" / name / "space.json"

    def release_path(self, name: str) -> Path:
        return self.state / "releases" / name / "release.json"

    def spaces(self) -> list[Space]:
        return Space.read_all(self.state, "spaces/*/space.json")

    def releases(self) -> list[Release]:
        return Release.read_all(self.state, "releases/*/release.json")

    def space(self, name: str | None = None) -> Space:
        """The named space, else the live release's, else the newest."""
        if name is None and (live := self.live()):
            name = live.space
        return _choose(self.spaces(), name, "space", "Run `tiffin run` or `tiffin fit`.")

    def release(self, name: str | None = None) -> Release:
        """The named release, else the live one, else the newest."""
        if name is None and (live := self.live()):
            return live
        return _choose(self.releases(), name, "release", "Run `tiffin run` or `tiffin train-ranker`.")

    def promotions(self) -> list[str]:
        """The releases that a rollback walks back through. The last is live."""
        return json.loads(self.pointer.read_bytes()) if self.pointer.exists() else []

    def set_promotions(self, releases: list[str]) -> None:
        write_text(self.pointer, json.dumps(releases))

    def live(self) -> Release | None:
        promotions = self.promotions()
        return Release.read(self.release_path(promotions[-1])) if promotions else None

    def erased(self) -> frozenset[str]:
        """The `user_digest` of each erased user: an empty file of that name apiece."""
        return frozenset(path.name for path in self.erasures.glob("*"))


def _choose(records: list[Named], name: str | None, kind: str, advice: str) -> Named:
    if not records:
        raise TiffinError(f"The workspace has no {kind} yet. {advice}")
    for record in reversed(records):
        if name in (None, record.name):
            return record
    raise TiffinError(f'No {kind} is named "{name}". There are: {", ".join(record.name for record in records)}.')
