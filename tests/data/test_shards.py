from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tiffin.data import EVERYONE, ingest, open_log, quantile_sql
from tiffin.data.sql import connect
from tiffin.pipeline.erase import erase

CUTOFF = datetime(2025, 1, 2, tzinfo=UTC)
ITEMS = pd.DataFrame({"item_id": list("abc")})


def crowd(seed):
    """One very busy user, anonymous events, and users who are only in the users table."""
    random = np.random.default_rng(seed)
    names = ["busy", None, "007", "7", "é", "z'; --", *(f"u{number}" for number in range(20))]
    chances = np.array([10, 5, *[1] * 24]) / 39
    events = pd.DataFrame(
        {
            "user_id": random.choice(np.array(names, object), 400, p=chances),
            "item_id": random.choice(list("abcd"), 400),
            "timestamp": pd.Timestamp("2025-01-01", tz="UTC") + pd.to_timedelta(np.arange(400) * 5, "min"),
        }
    )
    return events, pd.DataFrame({"user_id": ["0", "busy", "u3", "u33", "~"], "age": [1, 2, 3, 4, 5]})


@pytest.mark.parametrize(("seed", "size"), [(0, 7), (1, 60), (2, 10_000)])
def test_shards_hold_every_row_once_and_split_no_user(make_workspace, seed, size):
    events, users = crowd(seed)
    past = ingest(make_workspace(events, ITEMS, users, memory={"shard_events": size})).before(CUTOFF)
    shards = [shard.open() for shard in past.shards()]
    assert (len(shards) == 1) == (size > len(events))
    for view, order in {"events": "timestamp", "users": "user_id"}.items():
        together = pa.concat_tables(shard.db.sql(f"from {view}").to_arrow_table() for shard in shards)
        assert together.sort_by(order) == past.db.sql(f"from {view} order by {order}").to_arrow_table()
    everyone = "select user_id from clicks union select user_id from users order by 1"
    assert [row for shard in shards for row in shard.db.sql(everyone).fetchall()] == past.db.sql(everyone).fetchall()


def test_an_erased_user_is_in_no_shard(make_workspace):
    workspace = make_workspace(crowd(0)[0], ITEMS, memory={"shard_events": 60})
    ingest(workspace).before(CUTOFF).shards()
    erase(workspace, "busy")
    assert len(open_log(workspace).before(CUTOFF).shards()) > 1
    for file in workspace.state.glob("log/**/events.parquet"):
        assert "busy" not in set(pd.read_parquet(file).user_id)


def test_a_sample_of_users_is_about_its_size_and_never_empty(make_workspace):
    times = pd.date_range("2025-01-01", periods=3000, freq="s")
    events = pd.DataFrame({"user_id": (np.arange(3000) % 1000).astype(str), "item_id": "a", "timestamp": times})
    past = ingest(make_workspace(events, ITEMS)).before(CUTOFF)

    def sampled(most):
        return past.db.sql(f"from clicks where {past.sampled_users('clicks', most)}").df().user_id.value_counts()

    assert past.sampled_users("clicks", 3000) == EVERYONE
    assert 500 < sampled(600).sum() < 700
    assert set(sampled(600)) == set(sampled(1)) == {3}


@pytest.mark.parametrize("share", [1 / 3, 0.5, 0.8])
def test_the_quantile_that_can_spill_is_numpys(tmp_path, share):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"kind": random.integers(9, size=200), "price": random.integers(30, size=200).astype(float)})
    rows.loc[::7, "price"] = np.nan
    db = connect(tmp_path)
    db.register("rows", rows)
    expected = rows.dropna().groupby("kind").price.agg(lambda prices: np.quantile(prices, share, method="inverted_cdf"))
    assert dict(db.sql(quantile_sql("rows", "price", share, by="kind")).fetchall()) == expected.to_dict()
