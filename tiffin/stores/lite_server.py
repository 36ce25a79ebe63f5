"""The Milvus Lite process that `Lite` starts. It imports nothing of Tiffin's, so as to start quickly."""

import fcntl
import os
import sys
from pathlib import Path


def serve(folder: Path) -> None:
    # A flush turns the whole write buffer into Python objects. At Lite's own 128 MB, that takes half a gigabyte.
    os.environ.setdefault("MILVUS_LITE_MEMTABLE_MEMORY_LIMIT_BYTES", str(16 << 20))
    from milvus_lite.adapter.grpc.server import start_server_in_thread

    # One worker, because Lite's collections are not safe for concurrent writers.
    server, database, port = start_server_in_thread(str(folder / "data"), "127.0.0.1", 0, max_workers=1)
    (folder / "port.draft").write_text(str(port))
    (folder / "port.draft").replace(folder / "port")
    fcntl.flock(os.open(folder / "users", os.O_RDONLY), fcntl.LOCK_EX)
    (folder / "port").unlink(missing_ok=True)
    server.stop(grace=0).wait()
    database.close()


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
    os._exit(0)
