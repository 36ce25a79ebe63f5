import os
import signal
import socket
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from tests.stores.builders import ODD_IDS, day, make_shop, scores, texts
from tiffin.errors import TiffinError
from tiffin.stores import HotUpdates, Ragged, Unreachable, VectorIndex, activate, drop, searchable, view_table
from tiffin.stores.lite import Lite
from tiffin.stores.locks import locked
from tiffin.stores.milvus import Milvus

RNG = np.random.default_rng(0)
IDS = texts(*ODD_IDS, *(f"item_{number}" for number in range(290)))
VECTORS, QUERIES = RNG.normal(size=(300, 8)), RNG.normal(size=(40, 8))
TAGS = RNG.choice(texts(*ODD_IDS[:-1], "%", "_"), (300, 2))


def catalogue():
    table = view_table(
        item_id=IDS,
        x=VECTORS[:, 0],
        ip=VECTORS,
        cosine=VECTORS,
        tags=Ragged(TAGS.ravel(), np.arange(0, 601, 2)),
        zone=np.arange(300) % 3,
    )
    return searchable(table, {"ip": "IP", "cosine": "COSINE"}, ["tags", "zone", "x"])


@pytest.fixture(scope="module")
def lite(tmp_path_factory):
    """One workspace, whose server stays up between tests."""
    shop = make_shop(tmp_path_factory.mktemp("search"))
    with closing(Lite(shop.workspace.state / "milvus")) as server:
        shop.publish(day(1), items=catalogue())
        activate(*shop)
        yield shop, server


@pytest.mark.parametrize("queries", [3, 40], ids=["milvus", "batch"])
@pytest.mark.parametrize("column", ["ip", "cosine"])
def test_search_agrees_with_exhaustive_scoring_under_any_filter(lite, column, queries):
    cases = [({}, np.ones(300, bool)), ({"item_id": ODD_IDS}, np.arange(300) < 10), ({"tags": []}, np.zeros(300, bool))]
    cases += [
        ({"tags": tag, "zone": [0, 2]}, (tag == TAGS).any(1) & (np.arange(300) % 3 != 1)) for tag in set(TAGS[:, 0])
    ]
    cases += [({"x": slice(-np.inf, -1e-7), "zone": slice(1, 1)}, (VECTORS[:, 0] < 0) & (np.arange(300) % 3 == 1))]
    exact = QUERIES[:queries] @ VECTORS.T
    if column == "cosine":
        exact /= np.outer(np.linalg.norm(QUERIES[:queries], axis=1), np.linalg.norm(VECTORS, axis=1))
    with VectorIndex(*lite[0]) as index:
        for filters, allowed in cases:
            hits = index.search("items", column, QUERIES[:queries], 12, filters)
            best = np.argsort(-np.where(allowed, exact, -np.inf))[:, :12]
            assert hits.keys["item_id"].tolist() == np.where(allowed[best], IDS[best], None).tolist()
            expected = np.where(allowed[best], np.take_along_axis(exact, best, 1), -np.inf)
            np.testing.assert_allclose(hits.scores, expected, atol=1e-5)


@pytest.mark.parametrize("index_type", ["FLAT", "HNSW"])
def test_a_server_named_by_uri_follows_updates_snapshots_and_drops(lite, tmp_path, index_type):
    shop = make_shop(tmp_path, "s2", f'[milvus]\nuri = "{lite[1].uri()}"\nindex = "{index_type}"\n')
    shop.publish(day(1), items=searchable(scores(**{"a": 1, "b": 2, "": 3}), {"vector": "IP"}))
    activate(*shop)
    with VectorIndex(*shop) as index, HotUpdates(*shop) as hot, closing(Milvus(shop.workspace)) as milvus:

        def ranked():
            return index.search("items", "vector", np.ones((1, 2)), 4).keys["item_id"][0].tolist()

        assert ranked() == ["", "b", "a", None]
        hot.push("items", scores(new=9))
        assert ranked() == ["new", "", "b", "a"]
        shop.publish(day(2), items=scores(a=20))
        activate(*shop)
        assert ranked() == ["a", "new", None, None]
        drop(*shop)
        assert sorted(milvus.call("list_collections")) == ["tiffin_items_s1_cosine", "tiffin_items_s1_ip"]
    assert not (shop.workspace.state / "milvus").exists()


def test_the_server_outlives_its_starter_but_not_its_last_user(tmp_path):
    script = "import pathlib, tiffin.stores.lite as m; held = m.Lite(pathlib.Path.cwd()); print(held.uri()); input()"
    command = [sys.executable, "-u", "-c", script]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as starter:
        uri = starter.stdout.readline().strip()
        second = Lite(tmp_path)
        os.kill(starter.pid, signal.SIGKILL)
    assert second.uri() == uri
    assert uri.startswith("http://127.0.0.1:")
    second.close()
    with locked(tmp_path / "server", wait=False):
        assert not (tmp_path / "port").exists()


def test_a_server_that_is_down_raises_unreachable(tmp_path):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        uri = f"http://127.0.0.1:{silent.getsockname()[1]}"
        shop = make_shop(tmp_path, settings=f'[milvus]\nuri = "{uri}"\ntimeout_seconds = 0.2\n')
        shop.publish(day(1), items=catalogue())
        with pytest.raises(Unreachable, match="Milvus at"):
            VectorIndex(*shop).search("items", "ip", QUERIES, 1)


@pytest.mark.parametrize(
    ("queries", "k", "filters"),
    [(QUERIES, 0, {}), (QUERIES[:, :3], 1, {}), (QUERIES * np.nan, 1, {}), (QUERIES, 1, {"ip": 1})],
)
def test_a_malformed_search_is_refused(lite, queries, k, filters):
    with pytest.raises(TiffinError):
        VectorIndex(*lite[0]).search("items", "ip", queries, k, filters)
