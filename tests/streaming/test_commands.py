"""The whole of `tiffin send` and `tiffin stream`, with a real kill."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest

from tests.conftest import copy_of
from tests.kafka_mock import committed, eventually, kafka_settings, patient, read_topic
from tests.live import configured, deliver, hot_state, lunch, store
from tiffin.data import item_changes
from tiffin.errors import TiffinError
from tiffin.features.dce_contexts import CONTEXTS
from tiffin.pipeline.send import send
from tiffin.pipeline.stream import stream
from tiffin.stores import to_matrix
from tiffin.stores.history import History
from tiffin.streaming.messages import encode

# A consumer that is killed in its first update, after the history's write and before the online store's.
DOOMED = """
import os, signal, sys, threading
from tests.kafka_mock import patient
from tiffin.pipeline.stream import stream
from tiffin.stores.history import History
from tiffin.workspace import Workspace

write = History.write
History.write = lambda *arguments: (write(*arguments), os.kill(os.getpid(), signal.SIGKILL))
stream(patient(Workspace(sys.argv[1])), threading.Event())
"""


def hot_rows(workspace, view, key):
    history = History(workspace.space(), view)
    rows = history.published(history.hot_state(history.parts()).present().table()).sort_by(key)
    return rows[key].to_pylist(), to_matrix(rows["vector"])


def test_when_one_of_two_consumers_is_killed_the_other_ends_as_a_clean_run_does(released, brokers, tmp_path):
    clean = copy_of(released, tmp_path / "clean")
    shared = configured(copy_of(released, tmp_path / "shared"), kafka=kafka_settings(brokers))
    messages, stop = [], Event()

    def send_more():
        number = len(messages)
        messages.extend([lunch(f"area {number % 10}", facts=f"News {number}"), store(f"{number % 6}", price=number)])
        send(shared, map(encode, messages[-2:]))
        return doomed.poll()

    command = [sys.executable, "-c", DOOMED, shared.root]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as doomed, ThreadPoolExecutor(1) as pool:
        survivor = pool.submit(stream, patient(shared), stop)
        try:
            assert any(line.startswith("Consuming") for line in doomed.stderr)
            assert eventually(lambda: stop.wait(0.5) or send_more()) == -signal.SIGKILL
            eventually(lambda: committed(shared.config.kafka) == len(messages))
        finally:
            stop.set()
            doomed.kill()
    assert survivor.result()["dead_letters"] == 0

    with hot_state(clean) as state:
        deliver(state, *reversed(messages))
    assert item_changes(shared) == item_changes(clean)
    for view, key in ((CONTEXTS, "context_id"), ("mbgr_item", "item_id"), ("cce_store", "item_id")):
        (keys, vectors), (clean_keys, clean_vectors) = (hot_rows(workspace, view, key) for workspace in (shared, clean))
        assert keys == clean_keys
        np.testing.assert_allclose(vectors, clean_vectors, atol=1e-3)


def test_send_names_a_faulty_line_and_sends_nothing(city, brokers, tmp_path):
    workspace = configured(copy_of(city, tmp_path / "city"), kafka=kafka_settings(brokers))
    with pytest.raises(TiffinError, match=r"news\.jsonl, line 3: undecodable: item\.item_id"):
        send(workspace, [encode(store("good")), b"\n", b'{"type": "item"}'], "news.jsonl")
    send(workspace, [encode(store("later"))])
    kafka = workspace.config.kafka
    assert [record.key for record in read_topic(kafka, kafka.topic, 1)] == [b'"later"']


def test_without_kafka_settings_stream_says_so(city):
    with pytest.raises(TiffinError, match="Kafka is not configured"):
        stream(city, Event())
