import os
import signal
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

from tiffin.config.cluster import RayConfig
from tiffin.config.memory import MemoryConfig
from tiffin.data import open_log
from tiffin.errors import TiffinError
from tiffin.features.job import Job
from tiffin.pipeline.snapshots import producer
from tiffin.producers.text.language import LanguageModel
from tiffin.spread import spread
from tiffin.stores import read_view
from tiffin.stores.columns import key_names, whole

ROUNDING = 1 / 256
"""MBGR's vectors are stored in such steps, and a last bit can tip a value into the next."""


def job_of(workspace, family):
    log, space = open_log(workspace), workspace.space()
    previous = partial(read_view, space)
    return Job(log.before(log.end), space.config, space.folder / family, workspace.cache, 0, previous, language=False)


def on_cluster(job, address, folder):
    """In some twenty shards, which are kept out of the shared workspace."""
    excerpt = job.past.excerpt
    for file in excerpt.log.glob("*.parquet"):
        (folder / file.name).symlink_to(file)
    past = replace(excerpt, log=folder, shard=folder, memory=MemoryConfig(shard_events=250)).open()
    assert len(past.shards()) > 10
    return replace(job, past=past, ray=RayConfig(address=address))


def assert_same_views(pieces, expected_pieces):
    views, expected = (
        {view: pa.concat_tables(table for name, table in given if name == view) for view, _ in given}
        for given in (pieces, expected_pieces)
    )
    assert views.keys() == expected.keys()
    for view, table in views.items():
        assert table.schema.equals(expected[view].schema, check_metadata=True)
        assert table.select(key_names(table.schema)) == expected[view].select(key_names(table.schema))
        for name in table.column_names:
            values = [whole(each[name]) for each in (table, expected[view])]
            values = [each.flatten() if pa.types.is_nested(each.type) else each for each in values]
            if values[0].type == pa.float32():
                np.testing.assert_allclose(*values, rtol=1e-5, atol=ROUNDING if "mbgr" in view else 1e-6)
                assert np.isclose(*values, rtol=1e-5, atol=1e-6).mean() > 0.999
            else:
                assert values[0] == values[1], (view, name)


@pytest.mark.parametrize("family", ["counts", "cce"])
def test_a_clusters_snapshot_equals_the_local_one(released, ray_address, tmp_path, family):
    job = job_of(released, family)
    snapshot = producer(family).snapshot
    assert_same_views(list(snapshot(on_cluster(job, ray_address, tmp_path))), list(snapshot(job)))


def test_a_worker_killed_mid_run_changes_no_row(released, ray_address, tmp_path):
    from ray._private.state import actors

    def workers():
        return [actor for actor in actors().values() if "MapWorker" in actor["ActorClassName"]]

    job, snapshot = job_of(released, "mbgr"), producer("mbgr").snapshot
    running = snapshot(on_cluster(job, ray_address, tmp_path))
    pieces = [next(running)]
    killed = [worker for worker in workers() if worker["State"] == "ALIVE"]
    for worker in killed:
        os.kill(worker["Pid"], signal.SIGKILL)
    assert_same_views([*pieces, *running], list(snapshot(job)))
    assert any(worker["NumRestarts"] for worker in workers())


def test_a_cluster_encodes_prompts_as_this_process_does(models, ray_address, tmp_path):
    model = LanguageModel.of(models["language"], "float32", tmp_path)
    texts = [f"salad {number}" for number in range(50)]
    remote = model.embed("Who?", texts, tmp_path / "remote", RayConfig(address=ray_address))
    np.testing.assert_allclose(remote, model.embed("Who?", texts, tmp_path / "local"), atol=1e-5)


def test_a_workers_complaint_reaches_the_user_as_it_was_made(ray_address):
    def start():
        raise TiffinError("The model is missing.")

    with pytest.raises(TiffinError) as raised:
        list(spread(start, [1], RayConfig(address=ray_address)))
    assert str(raised.value) == "The model is missing."
