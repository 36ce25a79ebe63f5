"""Timing whole commands, and environments for the peers."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(__file__).parent.parent / "build"
TIFFIN = str(Path(sys.executable).with_name("tiffin"))
FEAST = str(Path(sys.executable).with_name("feast"))


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_gb: float
    """Resident memory of the command's largest process."""
    output: str


def measure(command: Sequence[str | Path], cwd: Path | None = None, env: Mapping[str, str] | None = None) -> Measured:
    """Run a command to its end. Its standard error passes through."""
    started = time.perf_counter()
    with subprocess.Popen(command, cwd=cwd, env={**os.environ, **(env or {})}, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command, output)
    unit = 1 if sys.platform == "darwin" else 1024
    return Measured(time.perf_counter() - started, usage.ru_maxrss * unit / 1e9, output)


def peer_python(name: str, *requirements: str) -> Path:
    """The Python of a peer's own environment, made on first use. Peers pin versions that Tiffin cannot share."""
    folder = BUILD / "peers" / name
    python = folder / "bin" / "python"
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "torch==2.13.0", *requirements], check=True)
        (folder / "installed").touch()
    return python
