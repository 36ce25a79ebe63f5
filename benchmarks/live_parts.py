"""What the live benchmarks and the demo share: a workspace to spoil, running commands, and an HTTP client."""

import http.client
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import TIFFIN
from tests.conftest import copy_of
from tiffin.examples import takeout
from tiffin.pipeline.init import init
from tiffin.workspace import FULL, Workspace


@contextmanager
def scratch_workspace(source: Path | None) -> Iterator[Workspace]:
    """A copy of `source`; without one, a small simulated city after `tiffin run` with the default models."""
    with tempfile.TemporaryDirectory(prefix="tiffin-") as folder:
        root = Path(folder) / "workspace"
        if source:
            yield copy_of(Workspace(source), root)
            return
        takeout.simulate(root / "data", users=600, stores=300, days=28)
        files = [root / "data" / name for name in ("events.parquet", "items.csv", "users.csv", "weather.csv")]
        workspace = init(root, *files, timezone=takeout.TIMEZONE, simulated=True, schedule={"snapshots": 3})
        subprocess.run([TIFFIN, "run", "-C", root], stdout=sys.stderr, check=True)
        yield workspace


def copy_release(workspace: Workspace, name: str, variant: str = FULL) -> None:
    """A new release, whose ranker is that variant of the live one."""
    release = workspace.release()
    copy = release.model_copy(update={"name": name, "path": workspace.release_path(name)})
    shutil.copytree(release.model_folder(variant), copy.model_folder())
    copy.save()


class Running:
    """`tiffin serve` or `tiffin stream`, until the block ends with a SIGTERM. It then has `peak_gb`."""

    def __init__(self, workspace: Workspace, *arguments: str) -> None:
        self._log = workspace.root / f"{arguments[0]}.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen([TIFFIN, *arguments, "-C", workspace.root], stdout=log, stderr=log)

    def __enter__(self) -> "Running":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        if self.process.returncode is None:
            _, status, usage = os.wait4(self.process.pid, 0)
            self.process.returncode = os.waitstatus_to_exitcode(status)
            self.peak_gb = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9

    def connect(self) -> "Client":
        """Waits until the command has said where it listens."""
        while not (said := re.search(r"http://127\.0\.0\.1:(\d+)\D", self._log.read_text())):
            if self.process.poll() is not None:
                sys.exit(self._log.read_text())
            time.sleep(0.1)
        return Client(int(said[1]))


class Client:
    """One kept-alive connection."""

    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port)

    def call(self, path: str, body: bytes | None = None) -> bytes:
        self._connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
        reply = self._connection.getresponse()
        if reply.status != 200:
            raise RuntimeError(f"{path}: {reply.status} {reply.read().decode()}")
        return reply.read()

    def ask(self, endpoint: str, request: dict[str, Any]) -> dict[str, Any]:
        self.close()  # The server drops a connection that has been idle for a few seconds.
        return json.loads(self.call(f"/v1/{endpoint}", json.dumps(request).encode()))

    def metric(self, sample: str) -> float:
        found = re.search(rf"^{re.escape(sample)} (\S+)$", self.call("/metrics").decode(), re.MULTILINE)
        return float(found[1]) if found else 0.0

    def close(self) -> None:
        self._connection.close()


def timed(call: Callable[..., object], *arguments: Any) -> float:
    started = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - started


def percentiles(name: str, values: list[float], unit: str = "ms") -> dict[str, float]:
    """Of times in seconds."""
    scale = 1000 if unit == "ms" else 1
    return {f"{name}_p{rank}_{unit}": round(float(np.percentile(values, rank)) * scale, 3) for rank in (50, 99)}
