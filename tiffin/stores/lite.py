"""One Milvus Lite server per workspace, on loopback, that lives exactly as long as some process uses it.

A Lite database admits one process, so commands share a server. Each holds a shared lock on the file `users`. The server
holds `server`, and ends when it gets the exclusive lock on `users`: once the last of them has ended, in whatever way.
"""

import subprocess
import sys
import threading
import time
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path

from tiffin.stores import lite_server
from tiffin.stores.found import Unreachable
from tiffin.stores.locks import locked

_START_SECONDS = 120
_POLL_SECONDS = 0.02


class Lite:
    """A claim on the server of the database in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("users", "server"):
            (folder / name).touch()
        claim = ExitStack()
        claim.enter_context(locked(folder / "users", shared=True))
        self.close = weakref.finalize(self, _release, folder, claim)
        self._port()

    def uri(self) -> str:
        """The server's address, once it listens. If it has died, another is started."""
        deadline = time.monotonic() + _START_SECONDS
        port = self._port()
        while not port:
            if time.monotonic() > deadline or not _running(self._folder):
                raise Unreachable(f"Milvus Lite did not start. See {self._folder / 'log'}.")
            time.sleep(_POLL_SECONDS)
            port = self._port()
        return f"http://127.0.0.1:{port}"

    def _port(self) -> str | None:
        with locked(self._folder):
            with suppress(BlockingIOError), locked(self._folder / "server", wait=False) as descriptor:
                self._start(descriptor)
            with suppress(FileNotFoundError):
                return (self._folder / "port").read_text()
        return None

    def _start(self, server_lock: int) -> None:
        (self._folder / "port").unlink(missing_ok=True)
        with (self._folder / "log").open("wb") as log:
            server = subprocess.Popen(
                # -P keeps this package's modules from hiding others of the same name.
                [sys.executable, "-P", lite_server.__file__, self._folder],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[server_lock],
                start_new_session=True,
            )
        threading.Thread(target=server.wait, daemon=True).start()


def _running(folder: Path) -> bool:
    with locked(folder), suppress(BlockingIOError), locked(folder / "server", wait=False):
        return False
    return True


def _release(folder: Path, claim: ExitStack) -> None:
    """The last user waits for the server to end, so that the workspace can be moved as soon as a command returns."""
    claim.close()
    with suppress(FileNotFoundError):
        while _running(folder) and not _in_use(folder):
            time.sleep(_POLL_SECONDS)


def _in_use(folder: Path) -> bool:
    """Whether there are shared locks. An exclusive one is the server's, or another last user's who is asking this."""
    with locked(folder):
        with suppress(BlockingIOError), locked(folder / "users", wait=False):
            return False
        with suppress(BlockingIOError), locked(folder / "users", shared=True, wait=False):
            return True
    return False
