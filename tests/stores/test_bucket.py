"""Snapshots on a real S3-compatible store."""

import shutil
import signal
import subprocess
import sys
import uuid
from dataclasses import dataclass

import pandas as pd
import pyarrow.parquet as pq
import pytest
from feast import FeatureStore
from pyarrow import fs

from tests.conftest import make_city
from tests.servers import BUCKET, S3_ENVIRONMENT, free_port, object_store
from tests.stores.builders import Shop, day, make_shop, scores, stock_values, values
from tests.stores.repos import feast
from tiffin.clock import now
from tiffin.errors import TiffinError
from tiffin.pipeline.erase import erase
from tiffin.pipeline.prune import prune
from tiffin.pipeline.refresh import refresh
from tiffin.pipeline.run import run
from tiffin.pipeline.score import score
from tiffin.pipeline.training_set import training_set
from tiffin.serving.service import Service
from tiffin.stores import HotUpdates, OfflineSource, OnlineSource, activate, publish, publishing_live, read_view
from tiffin.workspace import Workspace

# Killed with one view's object whole, and most of the next one's sent.
DOOMED = """
import os, signal, sys
import numpy as np
from tests.stores.builders import day, scores
from tiffin.stores import publish, view_table
from tiffin.stores.spool import Spool
from tiffin.workspace import Workspace

def dying(spool, rows=Spool.rows):
    yield from rows(spool)
    if spool.history.view == "items":
        os.kill(os.getpid(), signal.SIGKILL)

Spool.rows = dying
items = view_table(item_id=[str(number) for number in range(6000)], vector=np.ones((6000, 512)))
workspace = Workspace(sys.argv[1])
publish(workspace, workspace.space(), [("users", scores("user_id", a=9)), ("items", items)], day(2), day(2))
"""


@dataclass
class Prefix:
    endpoint: str
    client: fs.S3FileSystem
    path: str

    def settings(self, **changes):
        return {"uri": f"s3://{self.path}", "endpoint": self.endpoint} | changes

    def shop(self, folder, **changes):
        lines = (f'{name} = "{value}"\n' for name, value in self.settings(**changes).items())
        return make_shop(folder, settings="[publish]\n" + "".join(lines))

    def objects(self):
        found = self.client.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=True))
        return {entry.path for entry in found if entry.is_file}

    def contents(self):
        return str([pq.read_table(path, filesystem=self.client).to_pydict() for path in self.objects()])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed: there is no `weed` on PATH.")
    with object_store(tmp_path_factory.mktemp("s3")) as running:
        yield running


@pytest.fixture
def prefix(server):
    return Prefix(*server, f"{BUCKET}/team a/{uuid.uuid4().hex}")


@pytest.fixture
def shop(prefix, tmp_path):
    return prefix.shop(tmp_path / "shop")


def parts(workspace):
    return list(workspace.state.glob("spaces/*/features/*/*.parquet"))


def test_the_commands_work_with_every_part_in_the_bucket(prefix, quick, tmp_path):
    workspace = make_city(tmp_path / "city", **quick | {"publish": prefix.settings(), "schedule": {"snapshots": 2}})
    run(workspace, only=[])
    last = refresh(workspace, at=workspace.space().snapshots()[-1].data_until + pd.Timedelta(days=1))
    assert len(prefix.objects()) == len(parts(workspace)) > 0
    assert max(path.stat().st_size for path in parts(workspace)) < 1000

    events = pd.read_parquet(workspace.root / "data" / "events.parquet").sort_values("timestamp")
    row = events.tail(1)[["user_id", "item_id"]].assign(timestamp=last.servable_at)
    row.to_parquet(tmp_path / "row.parquet", index=False)
    assert not training_set(workspace, tmp_path / "row.parquet", tmp_path / "set.parquet").rows_without_features
    score(workspace, tmp_path / "row.parquet", tmp_path / "scored.parquet")
    with Service(workspace) as service:
        asked = {"user_id": row.user_id.item(), "item_ids": row.item_id.tolist(), "timestamp": last.servable_at}
        (served,) = service.rank(asked)["items"]
    assert not served["fallbacks"]
    assert served["ctr"] == pytest.approx(pd.read_parquet(tmp_path / "scored.parquet").ctr.item(), abs=1e-5)
    secret = S3_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"].encode()
    assert not [path for path in workspace.root.rglob("*") if path.is_file() and secret in path.read_bytes()]


def test_feast_reads_the_bucket_from_a_moved_workspace(shop, tmp_path):
    shop.publish(day(1), users=scores("user_id", a=1, b=2))
    shop.publish(day(2), users=scores("user_id", a=5, b=2))
    workspace = Workspace(shutil.move(shop.workspace.root, tmp_path / "a new place"))
    moved = Shop(workspace, workspace.space())
    feast(moved, "apply", "materialize 2024-01-01T00:00:00 2024-01-04T00:00:00")
    assert stock_values(moved, "users", user_id="ab") == [5, 2]
    store = FeatureStore(str(workspace.feature_repo))
    rows = pd.DataFrame({"user_id": ["a", "a"], "event_timestamp": [day(1.5), day(2.5)]})
    # With an option, the join is left to Feast's own code.
    for options in ({}, {"filter_by_created_timestamp": True}):
        asked = rows.assign(event_timestamp=now()).head(1) if options else rows
        joined = store.get_historical_features(asked, ["users_s1:vector"], **options).to_arrow()
        assert joined["vector"].to_pylist() == ([[5, 5]] if options else [[1, 1], [5, 5]])


def test_hot_updates_are_served_and_merged_in_the_bucket(shop, prefix):
    with publishing_live(*shop, [("items", scores(a=1, b=2))], day(1)) as (rows, _):
        assert rows == {"items": 2}
    activate(*shop)
    with HotUpdates(*shop) as hot, OnlineSource(*shop) as source:
        for number in range(1, 18):
            hot.push("items", scores(a=number, **{f"new{number}": 1}))
            assert values(source, "items", now(), item_id="ab") == [number, 2]
    assert values(OfflineSource(*shop), "items", now(), item_id=["a", "new1", "new17"]) == [17, 1, 1]
    assert len(prefix.objects()) == len(parts(shop.workspace)) == 3


def test_a_history_stays_readable_when_the_setting_changes(prefix, tmp_path):
    make_shop(tmp_path).publish(day(1), items=scores(a=1, b=1, c=1))
    prefix.shop(tmp_path).publish(day(2), items=scores(a=1, b=2, c=2))
    local = make_shop(tmp_path)
    local.publish(day(3), items=scores(a=1, b=2, c=3))
    assert len(prefix.objects()) == 1
    assert read_view(local.space, "items") == scores(a=1, b=2, c=3)


def test_erase_and_prune_delete_their_own_objects_under_a_shared_prefix(shop, prefix, tmp_path):
    neighbour = prefix.shop(tmp_path / "neighbour")
    neighbour.publish(day(1), users=scores("user_id", carol=7))
    theirs = prefix.objects()
    newer, unfinished = shop.with_space("s2"), shop.with_space("s3")
    for each in (shop, newer, unfinished):
        each.publish(day(1), users=scores("user_id", annabel=1, bob=2))
    unfinished.space.path.unlink()
    assert "annabel" in prefix.contents()
    assert erase(shop.workspace, "annabel").feature_rows == 2
    assert "annabel" not in prefix.contents()
    assert len(prefix.objects() - theirs) == 2

    assert prune(shop.workspace).spaces == ["s1"]
    assert len(prefix.objects() - theirs) == 1
    assert read_view(newer.space, "users") == scores("user_id", bob=2)
    assert read_view(neighbour.space, "users") == scores("user_id", carol=7)


def test_a_kill_during_an_upload_publishes_nothing_and_leaves_nothing_for_long(shop, prefix):
    shop.publish(day(1), users=scores("user_id", a=1))
    before = prefix.objects()
    assert subprocess.run([sys.executable, "-c", DOOMED, shop.workspace.root]).returncode == -signal.SIGKILL
    assert len(prefix.objects() - before) == 1
    assert read_view(shop.space, "users") == scores("user_id", a=1)
    assert read_view(shop.space, "items") is None
    prune(shop.workspace)
    assert prefix.objects() == before
    shop.publish(day(2), users=scores("user_id", a=2))
    assert read_view(shop.space, "users") == scores("user_id", a=2)


@pytest.mark.parametrize(
    ("settings", "environment", "cause"),
    [
        ({"uri": "s3://absent/prefix"}, {}, 'there is no bucket "absent"'),
        ({"endpoint": f"http://127.0.0.1:{free_port()}"}, {}, "NETWORK_CONNECTION"),
        ({}, {"AWS_SECRET_ACCESS_KEY": "wrong"}, "refused the credentials"),
        ({}, {"AWS_ACCESS_KEY_ID": ""}, "needs AWS_ACCESS_KEY_ID"),
    ],
)
def test_an_unusable_store_is_named_before_any_table_is_made(
    prefix, tmp_path, monkeypatch, settings, environment, cause
):
    shop, tables = prefix.shop(tmp_path, **settings), iter([("items", scores(a=1))])
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(TiffinError, match=rf"s3://.* at http://127\.0\.0\.1:\d+.*{cause}"):
        publish(*shop, tables, day(1), day(1))
    assert len(list(tables)) == 1


def test_a_lost_object_is_named(shop, prefix):
    shop.publish(day(1), items=scores(a=1))
    prefix.client.delete_file(*prefix.objects())
    with pytest.raises(TiffinError, match="no longer has items_s1_"):
        read_view(shop.space, "items")


@pytest.mark.parametrize(
    "settings", ['uri = "bucket"', 'uri = "s3://key:secret@bucket"', 'endpoint = "http://127.0.0.1:9000"']
)
def test_a_bad_address_is_refused(tmp_path, settings):
    with pytest.raises(TiffinError, match="publish"):
        make_shop(tmp_path, settings=f"[publish]\n{settings}")
