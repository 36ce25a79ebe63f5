import sqlite3
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest
import redis
from feast.types import Array, Bool, Bytes, Float32, Float64, Int32, Int64, String, UnixTimestamp

from tests.servers import redis_server
from tests.stores.builders import ODD_IDS, day, texts
from tests.stores.repos import STOCK, TIFFIN, add_view, feature_store

SAMPLES = {
    "text": (String, pa.string(), ODD_IDS),
    "blob": (Bytes, pa.binary(), [b"", b"\0\xff", b"x" * 200]),
    "small": (Int32, pa.int32(), [0, -1, 2**31 - 1]),
    "large": (Int64, pa.int64(), [0, -1, 127, 128, 2**53, -(2**53)]),
    "single": (Float32, pa.float32(), [0.0, 0.1, -1e30]),
    "twice": (Float64, pa.float64(), [0.0, 0.1, 1e300]),
    "flag": (Bool, pa.bool_(), [True, False]),
}


def add_every_type(store, path):
    rng, rows = np.random.default_rng(0), 200
    columns = {
        "shop": rng.choice(texts(*ODD_IDS), rows),
        "city": rng.choice([-1, 0, 2**40, 5, 6, 7], rows),
        "at": [day(0) + timedelta(seconds=int(second), milliseconds=250) for second in rng.permutation(rows) * 3600],
    }
    features = {}
    for name, (kind, arrow, samples) in SAMPLES.items():
        lists = [
            [samples[at] for at in rng.integers(len(samples), size=size)] for size in rng.choice([0, 1, 150], rows)
        ]
        nulls = (rng.random(rows) < 0.2) & (name in ("text", "twice"))
        columns[name] = pa.array([samples[at] for at in rng.integers(len(samples), size=rows)], arrow, mask=nulls)
        columns[f"{name}s"] = pa.array(lists, pa.list_(arrow), mask=rng.random(rows) < 0.2)
        features |= {name: kind, f"{name}s": Array(kind)}
    table = pa.table(columns).rename_columns({"text": "words"})
    add_view(store, "all", path, table, {"shop": String, "city": Int64}, features, field_mapping={"words": "text"})


def test_sqlite_gets_the_bytes_that_feast_would_write(tmp_path):
    def contents(name, engines):
        store = feature_store(tmp_path / name, engines)
        add_every_type(store, tmp_path / "all.parquet")
        store.materialize(day(1), day(7))
        columns = "entity_key, feature_name, value, value_text, event_ts, created_ts"
        return sqlite3.connect(tmp_path / name / "online.db").execute(f"select {columns} from team_all order by 1, 2")

    stock = contents("stock", STOCK).fetchall()
    assert len(stock) > 500
    assert contents("tiffin", TIFFIN).fetchall() == stock


def test_redis_gets_the_bytes_that_feast_would_write(tmp_path):
    def contents(db, engines):
        online = {"type": "redis", "connection_string": f"127.0.0.1:{port},db={db}", "key_ttl_seconds": 600}
        store = feature_store(tmp_path / str(db), engines, online)
        add_every_type(store, tmp_path / "all.parquet")
        store.materialize(day(1), day(7))
        client = redis.Redis("127.0.0.1", port, db)
        return {key: (client.hgetall(key), client.ttl(key) > 0) for key in client.scan_iter()}

    with redis_server(tmp_path) as port:
        stock = contents(0, STOCK)
        assert len(stock) > 40
        assert contents(1, TIFFIN) == stock


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    if request.param == "sqlite":
        yield feature_store(tmp_path, TIFFIN)
        return
    with redis_server(tmp_path) as port:
        yield feature_store(tmp_path, TIFFIN, {"type": "redis", "connection_string": f"127.0.0.1:{port}"})


def test_the_newest_row_wins_to_the_microsecond_and_then_the_last_created(store):
    tick = timedelta(microseconds=1)
    steps = [
        (day(2) + tick, day(3), 1),
        (day(2), day(9), 1),
        (day(2) + tick, day(3) + tick, 3),
        (day(2) + tick, day(3), 3),
    ]
    for number, (at, made, expected) in enumerate([*steps, (day(1), day(9), 3), (day(4), day(0), 6)], 1):
        table = pa.table({"shop": ["a"], "at": [at], "made": [made], "n": [number]})
        add_view(store, "v", "v.parquet", table, {"shop": String}, {"n": Int64}, created_timestamp_column="made")
        store.materialize(day(0), day(10))
        assert store.get_online_features(["v:n"], [{"shop": "a"}]).to_dict()["n"] == [expected]


def test_a_type_that_is_not_covered_goes_to_feasts_own_engine(store):
    table = pa.table({"shop": ["a"], "at": [day(1)], "opened": [day(-5)]})
    add_view(store, "v", "relative.parquet", table, {"shop": String}, {"opened": UnixTimestamp})
    store.materialize(day(0), day(2))
    assert store.get_online_features(["v:opened"], [{"shop": "a"}]).to_dict()["opened"] == [day(-5)]
    assert store.get_feature_view("v").most_recent_end_time == day(2)
