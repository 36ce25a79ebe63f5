"""The service and the consumer while releases change and other servers fail."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Event

import httpx
import pytest

from tests.conftest import copy_of
from tests.kafka_mock import eventually, kafka_settings, mock_cluster, read_topic
from tests.live import configured, deliver, hot_state, store
from tests.servers import redis_server, use_redis
from tiffin import clock
from tiffin.pipeline.fit import fit
from tiffin.pipeline.promote import promote
from tiffin.pipeline.rollback import rollback
from tiffin.pipeline.train_ranker import train_ranker
from tiffin.serving.service import Service
from tiffin.stores import Unreachable, activate_feast
from tiffin.streaming.messages import decode


@pytest.fixture
def asked(asked):
    """Dated now, so that the hot updates of a test do not change its answer."""
    return asked | {"timestamp": clock.now()}


@pytest.fixture
def workspace(released, tmp_path):
    return copy_of(released, tmp_path / "workspace")


def test_the_service_and_the_consumer_follow_a_promotion_and_a_rollback(workspace, asked):
    old = workspace.live()
    workspace = configured(workspace, schedule={"snapshots": 1}, ranker={"epochs": 1, "members": 1, "width": 8})
    new = train_ranker(workspace, fit(workspace, only=[], until=workspace.space().trained_until).name)
    assert new.space != old.space

    def knows(service, item_id):
        deliver(state)
        return not service.rank({"user_id": None, "item_ids": [item_id]})["items"][0]["fallbacks"]

    with Service(workspace) as service, hot_state(workspace) as state, ThreadPoolExecutor(1) as pool:
        replies, done = [service.rank(asked)], Event()

        def keep_asking():
            while not done.wait(0.02):
                replies.append(service.rank(asked))

        asking = pool.submit(keep_asking)
        try:
            deliver(state, store("opened before", business="takeout"))
            promote(workspace, new.name, force=True)
            eventually(lambda: replies[-1]["release"] == new.name and knows(service, "opened before"))
            deliver(state, store("opened after", business="takeout"))
            rollback(workspace)
            eventually(lambda: replies[-1]["release"] == old.name and knows(service, "opened after"))
        finally:
            done.set()
        asking.result()
        named = {release.name: service.rank(asked | {"release": release.name}) for release in (old, new)}

    assert named[old.name]["items"] != named[new.name]["items"]
    assert all(reply == named[reply["release"]] for reply in replies)


def test_a_release_that_cannot_be_loaded_leaves_the_old_one_serving(workspace, asked):
    old = workspace.live()
    old.model_copy(update={"name": "hollow", "path": workspace.release_path("hollow")}).save()
    with Service(workspace) as service:
        workspace.set_promotions([old.name, "hollow"])
        eventually(lambda: service.health()["status"] == "behind")
        assert service.rank(asked)["release"] == old.name


def test_with_redis_down_answers_are_flagged_and_updates_wait(workspace, asked, tmp_path):
    message = store("new", business="takeout")
    with ExitStack() as running:
        with redis_server(tmp_path) as port:
            use_redis(workspace.feature_repo, port)
            activate_feast(workspace, workspace.space())
            service, state = running.enter_context(Service(workspace)), running.enter_context(hot_state(workspace))
            healthy = service.rank(asked)
        assert {"online_store_unreachable", "mbgr_user_missing"} <= set(service.rank(asked)["fallbacks"])
        assert "mbgr_user_missing" not in healthy["fallbacks"]
        with pytest.raises(Unreachable):
            deliver(state, message)
        with redis_server(tmp_path, port):
            deliver(state, message)
            eventually(lambda: service.rank(asked) == healthy)
            assert not service.rank({"user_id": None, "item_ids": ["new"]})["items"][0]["fallbacks"]


def test_with_milvus_and_kafka_down_requests_are_still_answered(workspace, asked):
    def dropped():
        return service.metrics.registry.get_sample_value("tiffin_serve_misses_total", {"outcome": "dropped"})

    # The port of a server that this test has started and stopped.
    with mock_cluster() as (brokers, _):
        kafka = kafka_settings(brokers, client={"max_block_ms": 300})
    workspace = configured(workspace, kafka=kafka, milvus={"uri": f"http://{brokers[0]}", "timeout_seconds": 0.3})
    with Service(workspace) as service:
        assert "coarser_context" in service.rank(asked | {"weather": "frogs"})["fallbacks"]
        reply = service.recommend({"user_id": asked["user_id"], "business": "takeout", "k": 3})
        assert (len(reply["items"]), reply["fallbacks"][0]) == (3, "milvus_unreachable")
        eventually(dropped)


def test_a_miss_is_sent_to_kafka_once_and_without_its_user(workspace, asked):
    with mock_cluster() as (brokers, _):
        workspace = configured(workspace, kafka=kafka_settings(brokers))
        with Service(workspace) as service:
            for weather in ("Frogs", "frogs", "locusts"):
                service.rank(asked | {"weather": weather, "area_id": "007"})
            records = read_topic(workspace.config.kafka, workspace.config.kafka.topic, 2)
    messages = [decode(record.value, clock.now()) for record in records]
    assert sorted((message.area_id, message.weather) for message in messages) == [("007", "frogs"), ("007", "locusts")]
    assert not any(asked["user_id"].encode() in record.key + record.value for record in records)


def test_the_serve_command_imports_no_pytorch_and_ends_cleanly_on_sigterm(released, asked, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "tiffin", "serve", "--port", "0", "-C", released.root]
    log = tmp_path / "log"
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors) as server:
        try:
            url = eventually(lambda: re.search(r"Serving on (http://127\.0\.0\.1:\d+)\n", log.read_text()))[1]
            for endpoint in ("rank", "recommend"):
                request = asked | {"timestamp": None, "business": "takeout"}
                assert httpx.post(f"{url}/v1/{endpoint}", json=request, timeout=60, trust_env=False).json()["items"]
        finally:
            server.terminate()
    assert server.returncode == 0
    imported = set(re.findall(r"\| +(\w+)$", log.read_text(), re.MULTILINE))
    assert imported & {"tensorflow", "torch"} == {"tensorflow"}
