"""Timing whole commands, and environments for the peers."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

BUILD = Path(__file__).parent.parent / "build"
TIFFIN = str(Path(sys.executable).with_name("tiffin"))
FEAST = str(Path(sys.executable).with_name("feast"))
SAMPLE_SECONDS = 0.25


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_gb: float
    """Resident memory of the command and the processes that it started, such as Milvus Lite, together."""
    output: str


def measure(command: Sequence[str | Path], cwd: Path | None = None, env: Mapping[str, str] | None = None) -> Measured:
    """Run a command to its end. Its standard error passes through."""
    started, ended = time.perf_counter(), threading.Event()
    with (
        subprocess.Popen(command, cwd=cwd, env={**os.environ, **(env or {})}, stdout=subprocess.PIPE) as process,
        ThreadPoolExecutor(1) as pool,
    ):
        assert process.stdout
        together = pool.submit(_peak_together, psutil.Process(process.pid), ended)
        try:
            output = process.stdout.read().decode()
            _, status, usage = os.wait4(process.pid, 0)
        finally:
            ended.set()
        seconds = time.perf_counter() - started
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command, output)
    largest = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Measured(seconds, max(largest, together.result()) / 1e9, output)


def _peak_together(process: psutil.Process, ended: threading.Event) -> int:
    peak = 0
    while not ended.wait(SAMPLE_SECONDS):
        with suppress(psutil.NoSuchProcess):
            # A child that has only just been forked would count its parent's memory again.
            children = [child for child in process.children(recursive=True) if child.cmdline() != process.cmdline()]
            peak = max(peak, sum(member.memory_info().rss for member in (process, *children)))
    return peak


def peer_python(name: str, *requirements: str) -> Path:
    """The Python of a peer's own environment, made on first use. Peers pin versions that Tiffin cannot share."""
    folder = BUILD / "peers" / name
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "torch==2.13.0", *requirements], check=True)
        (folder / "installed").touch()
    return python
