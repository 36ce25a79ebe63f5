"""Real servers on loopback, for the length of a test."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from unittest import mock

import redis
import yaml
from pyarrow import fs

BUCKET = "features"
S3_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": "not-a-real-secret",
    "AWS_SESSION_TOKEN": "",
    "AWS_EC2_METADATA_DISABLED": "true",
}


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


@contextmanager
def object_store(folder):
    """Yields the address of a SeaweedFS with one empty bucket, and a client. Its keys are in the environment."""
    key, secret = S3_ENVIRONMENT["AWS_ACCESS_KEY_ID"], S3_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"]
    tester = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [tester]}))
    names = [f"{service}.port{grpc}" for service in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")]
    with ExitStack() as held:
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    options = ports | {
        "dir": ".",
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 32,
        "filer.localSocket": "filer.sock",
        "s3.localSocket": "s3.sock",
        "s3.config": "s3.json",
        "s3.port.iceberg": 0,
    }
    command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    with (
        mock.patch.dict(os.environ, S3_ENVIRONMENT),
        (folder / "log").open("wb") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server,
    ):
        try:
            endpoint = f"http://127.0.0.1:{ports['s3.port']}"
            client = fs.S3FileSystem(
                access_key=key,
                secret_key=secret,
                region="us-east-1",
                endpoint_override=endpoint,
                allow_bucket_creation=True,
            )
            while not _takes_objects(client):
                assert server.poll() is None, f"SeaweedFS did not start: see {folder / 'log'}"
                time.sleep(0.1)
            yield endpoint, client
        finally:
            server.kill()


def _takes_objects(client):
    try:
        client.create_dir(BUCKET)
        with client.open_output_stream(f"{BUCKET}/ready") as file:
            file.write(b"ready")
        client.delete_file(f"{BUCKET}/ready")
    except OSError:
        return False
    return True


def _answers(port):
    try:
        with redis.Redis("127.0.0.1", port, retry=None) as client:
            return client.ping()
    except redis.RedisError:
        return False
