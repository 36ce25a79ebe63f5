"""A real Ray cluster on loopback. Import this before Ray, which reads its settings once."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.servers import free_port

os.environ.update(
    # Ray's single-machine mode, on any system. Without it, Ray swaps 127.0.0.1 for an address found by dialling out.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_AUTH_MODE="disabled",
    # One process fewer to start for each training.
    RAY_TRAIN_ENABLE_PREEMPTION_WATCHER="0",
)
LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


@contextmanager
def ray_cluster(workers=2):
    """Yields the address of one machine with a CPU for each worker. On leaving, this process is in no cluster."""
    import ray
    from ray._private.ray_constants import ENABLE_RAY_CLUSTER

    assert not ENABLE_RAY_CLUSTER, "Ray was imported before tests.ray_cluster"
    port = free_port()
    # Not pytest's folder: Ray keeps sockets here, and their paths must be short.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as folder:
        home, log = Path(folder), Path(folder, "start.log")
        with log.open("w") as output, _start(home, port, workers, output) as head:
            try:
                while "Ray runtime started" not in log.read_text():
                    assert head.poll() is None, log.read_text()
                    time.sleep(0.1)
                yield f"127.0.0.1:{port}"
            finally:
                ray.shutdown()
                with suppress(ProcessLookupError):
                    os.killpg(head.pid, signal.SIGKILL)


def _start(home, port, cpus, output):
    # With no cluster file in its home, the head asks the clouds' metadata services, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    command = [
        *(sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--block", "--no-monitor"),
        *("--node-ip-address=127.0.0.1", f"--port={port}", "--min-worker-port=0", "--max-worker-port=0"),
        *("--include-dashboard=false", "--dashboard-agent-listen-port=0", f"--ray-client-server-port={free_port()}"),
        *("--include-log-monitor=false", f"--temp-dir={home}"),
        # With no accelerators, Ray asks no metadata service about them.
        *(f"--num-cpus={cpus}", "--num-gpus=0", '--resources={"TPU": 0}', f"--object-store-memory={300 * 2**20}"),
    ]
    environment = os.environ | {
        "HOME": str(home),
        "RAY_TMPDIR": str(home),
        "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "PYTHONUNBUFFERED": "1",
        "GLOO_SOCKET_IFNAME": LOOPBACK,
        # With statistics off, the head would still report that they are off.
        "RAY_USAGE_STATS_REPORT_URL": "",
        "RAY_enable_metrics_collection": "0",
    }
    return subprocess.Popen(command, env=environment, stdout=output, stderr=output, start_new_session=True)
