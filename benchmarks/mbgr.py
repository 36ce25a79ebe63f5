"""The whole `tiffin fit --only mbgr` command, from a new workspace, against the training alone of a RecTools model.

Both use a GPU if there is one.
"""

import argparse
import json
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.mbgr_tasks import CUTS, Task, add_task_arguments
from benchmarks.measure import TIFFIN, measure, peer_python
from tiffin.config.file import PAPER_PRESET
from tiffin.producers.device import best_device
from tiffin.producers.text import require_models


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_task_arguments(parser)
    parser.add_argument("--cut", choices=CUTS, help=Task.cut.__doc__)
    parser.add_argument("--peer", choices=["esasrec", "sasrec", "hstu"], default="esasrec")
    parser.add_argument("--epochs", type=int, default=20, help="The peer's.")
    parser.add_argument("--paper", action="store_true", help="Both at the size of MBGR's paper. Meant for a GPU.")
    parser.add_argument("--peer-python", type=Path, help="A Python with RecTools. By default one is made in build/.")
    args = parser.parse_args()
    python = args.peer_python or peer_python("rectools", "rectools[torch]", "pyarrow<21")

    with tempfile.TemporaryDirectory() as scratch:
        task, folder = Task.read(args.data, Path(scratch)), Path(scratch) / "workspace"
        task = task.cut(args.cut) if args.cut else task
        workspace = task.workspace(folder, args.timezone, mbgr=PAPER_PRESET["mbgr"] if args.paper else {})
        # The download is the one thing that is not timed; ingest and every cache start empty.
        require_models(workspace.config.models, ["mbgr"])
        fitted = measure([TIFFIN, "fit", "--only", "mbgr"], folder)
        measure([TIFFIN, "recommend", "--queries", "queries.parquet", "--out", "tiffin.parquet"], folder)

        task.clicks.to_parquet(folder / "clicks.parquet")
        script, repeats = Path(__file__).with_name("mbgr_peer.py"), ["--repeats"] if task.has_repeats else []
        size = ["--size", workspace.config.mbgr.model_dump_json()] if args.paper else []
        peer = measure([python, "-P", script, folder, args.peer, str(args.epochs), *repeats, *size])
        peer_device, peer_seconds = peer.output.split()[-2], float(peer.output.split()[-1])
        ours, theirs = (task.figures(pd.read_parquet(folder / f"{name}.parquet")) for name in ("tiffin", "peer"))
    result = {
        "speedup": peer_seconds / fitted.seconds,
        "simulated": args.data is None,
        "devices": {"tiffin": best_device().type, args.peer: peer_device},
        "tiffin": {"seconds": fitted.seconds, "peak_gb": fitted.peak_gb} | ours,
        args.peer: {"seconds": peer_seconds, "peak_gb": peer.peak_gb, "epochs": args.epochs} | theirs,
        "counter": task.figures(task.counted(personal=True)),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
