"""Keeping a running service level with its workspace."""

from collections.abc import Callable
from threading import Event, Thread

from tiffin.data import Contexts, item_changes, item_changes_path
from tiffin.data.log import manifest_path
from tiffin.progress import say
from tiffin.workspace import Workspace

FOLLOW_SECONDS = 0.2
AFTER_FAILURE_SECONDS = 2.0


class Follower:
    """Repeats a step on a thread of its own. While the step fails, the service goes on with what it has."""

    def __init__(self, step: Callable[[], None]) -> None:
        self.trouble: str | None = None
        self._step, self._closed = step, Event()
        self._thread = Thread(target=self._repeat, name="follower", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _repeat(self) -> None:
        while not self._closed.wait(AFTER_FAILURE_SECONDS if self.trouble else FOLLOW_SECONDS):
            try:
                self._step()
                self.trouble = None
            except Exception as error:  # Whatever it is, the thread must live to see it put right.
                if self.trouble != repr(error):
                    say(f"Cannot follow the workspace, and serving as before: {error}")
                self.trouble = repr(error)


class Catalogue:
    """Items' businesses, closures and the weather, as the last ingest and the item messages left them."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._version: object = None
        self.follow()

    def follow(self) -> None:
        paths = manifest_path(self._workspace), item_changes_path(self._workspace)
        version = [(stat.st_ino, stat.st_mtime_ns) for stat in (path.stat() for path in paths if path.exists())]
        if version != self._version:
            changes = item_changes(self._workspace)
            self.closed = frozenset(changes.filter(changes["closed"])["item_id"].to_pylist())
            self.contexts = Contexts(self._workspace)
            self._version = version
