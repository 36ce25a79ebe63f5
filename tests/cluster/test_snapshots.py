import os
import signal
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.views import assert_same_views, joined
from tiffin.config.cluster import RayConfig
from tiffin.config.memory import MemoryConfig
from tiffin.data import open_log
from tiffin.errors import TiffinError
from tiffin.features.job import Job
from tiffin.pipeline.snapshots import producer
from tiffin.producers.text.language import LanguageModel
from tiffin.spread import spread
from tiffin.stores import read_view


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


@pytest.mark.parametrize("family", ["counts", "cce"])
def test_a_clusters_snapshot_equals_the_local_one(released, ray_address, tmp_path, family):
    job = job_of(released, family)
    snapshot = producer(family).snapshot
    assert_same_views(joined(snapshot(on_cluster(job, ray_address, tmp_path))), joined(snapshot(job)))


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
    assert_same_views(joined([*pieces, *running]), joined(snapshot(job)))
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
