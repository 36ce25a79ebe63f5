"""Noticing that a folder's files have changed."""

import os
import time
from pathlib import Path

_CLOCK_TICK_NS = 2_000_000_000


class Watch:
    """Tells, at the cost of one `stat`, whether a file was added, removed or replaced since `seen` was last called."""

    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._settled: int | None = None
        self._files: dict[str, int] | None = None
        self._pending: tuple[int | None, dict[str, int] | None] = None, None

    def changed(self) -> bool:
        try:
            modified = os.stat(self._folder).st_mtime_ns  # noqa: PTH116
            if modified == self._settled:
                return False
            # A second change within one tick of the file system's clock would leave the time as it is.
            settled = time.time_ns() - modified > _CLOCK_TICK_NS
            files = {entry.name: entry.inode() for entry in os.scandir(self._folder) if not entry.name.startswith(".")}
            self._pending = modified if settled else None, files
        except FileNotFoundError:
            return False
        if self._pending[1] == self._files:
            self.seen()
        return self._pending[1] != self._files

    def seen(self) -> None:
        self._settled, self._files = self._pending
