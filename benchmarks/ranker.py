"""Training rows per second: Tiffin's whole ranker against torch-rechub's DIN, on the same rows and histories.

Both have the same batch size, embedding width and history length, and are timed after a warm-up. The peer gets IDs
only. Tiffin also gets the counts, and random vectors as wide as the embedding families' default features.
"""

import argparse
import json
import os
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from benchmarks.measure import measure, peer_python
from tiffin.config.ranker import RankerConfig
from tiffin.data import ingest
from tiffin.examples import takeout
from tiffin.features import counting
from tiffin.features.assemble import assemble
from tiffin.features.batch import Batch, Features
from tiffin.features.examples import Examples, Labelled
from tiffin.features.job import Job
from tiffin.pipeline.init import init
from tiffin.pipeline.labelled import labelled_rows
from tiffin.ranker_tf.training import STEPS_PER_CALL, Trainer, new_ranker
from tiffin.ranker_tf.variants import Variant
from tiffin.stores import MemorySource

REQUEST_WIDTH, CANDIDATE_WIDTH = 200, 150


def training_rows(data: Path | None, scratch: Path, rows: int) -> Labelled:
    """A sample of the log's later half, with the counts of its earlier half."""
    if data is None:
        takeout.simulate(data := scratch / "data")
    workspace = init(scratch / "workspace", data / "events.parquet", data / "items.csv", timezone="UTC")
    log = ingest(workspace)
    [(middle,)] = log.before(log.end).db.sql("select quantile_disc(timestamp, 0.5) from events").fetchall()
    job = Job(log.before(middle), workspace.config, scratch, workspace.cache, seed=0)
    counting.fit(job)
    pieces = list(counting.snapshot(job))
    views = {view: pa.concat_tables(table for name, table in pieces if name == view) for view, _ in pieces}
    table = labelled_rows(workspace, log, middle, log.end, limit=rows)
    batch, random = Batch.of(table), np.random.default_rng(0)
    vectors = Features(
        {"mbgr_user": random.standard_normal((len(batch.requests.user_id), REQUEST_WIDTH), np.float32)},
        {"mbgr_item": random.standard_normal((len(table), CANDIDATE_WIDTH), np.float32)},
    )
    features = assemble(batch, MemorySource(views, middle), ["counts"]) | vectors
    return Labelled(Examples(features, batch.request), table["clicked"].to_numpy().astype(np.float32)[:, None])


def ungrouped(training: Labelled) -> Labelled:
    """Each row as a request of its own, so that no work on the user's side is shared."""
    examples = training.examples
    request = {name: values[examples.request] for name, values in examples.features.request.items()}
    alone = Examples(Features(request, examples.features.candidate), np.arange(len(examples.request)))
    return replace(training, examples=alone)


def time_tiffin(training: Labelled, config: RankerConfig, steps: int) -> tuple[float, float, int]:
    """Rows per second without the padding, the seconds that tracing and compiling took, and the history length."""
    ranker = new_ranker(training, config, Variant(), seed=0)
    trainer, calls = Trainer(ranker, training, config, seed=0), max(1, steps // STEPS_PER_CALL)
    started = time.perf_counter()
    trainer.advance()
    warm = time.perf_counter()
    for _ in range(calls):
        trainer.advance()
    rows = calls * STEPS_PER_CALL / trainer.epoch_steps * len(training.labels)
    return rows / (time.perf_counter() - warm), warm - started, ranker.blueprint.layout.request["counts_history"][0]


def time_peer(training: Labelled, config: RankerConfig, steps: int, length: int, scratch: Path) -> float:
    features = training.examples.features
    history, target = features.request["counts_history_keys"][:, :length], features.candidate["counts_target_keys"]
    columns = {"business": np.unique(features.candidate["counts_item_keys"][:, -1], return_inverse=True)[1]}
    for field, name in enumerate(("item", "category")):
        known = np.union1d(history[..., field], target[:, field])
        columns[name] = np.searchsorted(known, target[:, field])
        columns[f"{name}_history"] = np.searchsorted(known, history[..., field])
    np.savez(scratch / "rows.npz", labels=training.labels[:, 0], request=training.examples.request, **columns)  # type: ignore[arg-type]
    python, script = peer_python("rechub", "torch-rechub==0.9.0"), Path(__file__).with_name("ranker_peer.py")
    sizes = map(str, (config.embedding_width, config.batch_size, steps))
    return float(measure([python, "-P", script, scratch / "rows.npz", *sizes]).output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("DATA") or None, help="events.parquet, items.csv")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=400)
    arguments, config = parser.parse_args(), RankerConfig()
    with TemporaryDirectory() as scratch:
        training = training_rows(arguments.data, Path(scratch), arguments.rows)
        speed, warm_up, length = time_tiffin(training, config, arguments.steps)
        alone, _, _ = time_tiffin(ungrouped(training), config, arguments.steps)
        peer = time_peer(training, config, arguments.steps, length, Path(scratch))
    figures = {
        "history": length,
        "candidates_per_request": len(training.labels) / training.examples.requests,
        "rows_per_second": speed,
        "peer_rows_per_second": peer,
        "speedup": speed / peer,
        "speedup_with_one_candidate": alone / peer,
        "warm_up_seconds": warm_up,
    }
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
