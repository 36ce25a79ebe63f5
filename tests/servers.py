"""Real servers on loopback, for the length of a test."""

import socket
import subprocess
import time
from contextlib import contextmanager

import redis
import yaml


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def redis_server(folder, port=None):
    """Yields the port of a redis-server that keeps its data in `folder`, so that it can be restarted."""
    port = port or free_port()
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", folder, "--save", "3600 1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            while not _answers(port):
                assert server.poll() is None, "redis-server did not start"
                time.sleep(0.02)
            yield port
        finally:
            server.terminate()


def use_redis(feature_repo, port):
    """Choose Redis as a user would, in feature_store.yaml."""
    path = feature_repo / "feature_store.yaml"
    online_store = {"type": "redis", "connection_string": f"127.0.0.1:{port}"}
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | {"online_store": online_store}))


def _answers(port):
    try:
        with redis.Redis("127.0.0.1", port, retry=None) as client:
            return client.ping()
    except redis.RedisError:
        return False
