from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.views import joined
from tiffin.data import Contexts, ingest
from tiffin.data.sql import connect
from tiffin.features import counting
from tiffin.features.assemble import assemble
from tiffin.features.batch import Batch
from tiffin.features.job import Job
from tiffin.features.tallies import KEY_SQL, key
from tiffin.stores import MemorySource

START = datetime(2024, 3, 1, tzinfo=UTC)
CUTOFF = START + timedelta(days=40)
ITEMS = pd.DataFrame(
    {
        "item_id": [f"i{n}" for n in range(12)],
        "business": ["food", "shop"] * 6,
        "category": ["tea", "rice", "o'cake", None] * 3,
        "lat": 40.7 + np.arange(12) * 0.004,
        "lon": -74.0,
        "price": [*range(5, 16), None],
    }
)


def random_events(seed=0, count=1500):
    random = np.random.default_rng(seed)
    clicked = random.random(count) < 0.3
    return pd.DataFrame(
        {
            "user_id": random.choice([*"abcdef", None], count),
            "item_id": random.choice(ITEMS.item_id[:-1], count),
            "timestamp": START + pd.to_timedelta(random.choice(50 * 86400, count, replace=False), "s"),
            "clicked": clicked,
            "converted": clicked & (random.random(count) < 0.5),
            "area_id": random.choice(["north", "south"], count),
        }
    )


def views_at(workspace, cutoff):
    log, folder = ingest(workspace), workspace.root / "counts"
    counting.fit(Job(log.before(START + timedelta(days=10)), workspace.config, folder, workspace.cache, 0))
    job = Job(log.before(cutoff), workspace.config, folder, workspace.cache, 0)
    return job, joined(counting.snapshot(job))


def features_of(workspace, views, rows):
    """Each feature, per row."""
    batch = Batch.of(Contexts(workspace).describe(pa.Table.from_pandas(rows, preserve_index=False)))
    features = assemble(batch, MemorySource(views, CUTOFF), ["counts"])
    return {name: values[batch.request] for name, values in features.request.items()} | features.candidate


def asking(users, items, hour=12):
    pairs = pd.MultiIndex.from_product([users, items], names=["user_id", "item_id"]).to_frame(index=False)
    return pairs.assign(timestamp=CUTOFF + timedelta(hours=hour), area_id="north")


@pytest.fixture
def workspace(make_workspace):
    return make_workspace(random_events(), ITEMS, counts={"history": 8})


def test_sql_and_python_hash_a_value_alike(tmp_path):
    db = connect(tmp_path)
    db.execute(f"create macro key(facet, value) as {KEY_SQL}")

    @given(st.none() | st.text(st.characters(codec="utf-8")))
    def check(value):
        assert db.execute("select key('area', ?::varchar)", [value]).fetchone() == (key("area", value),)

    check()


def test_tallies_equal_a_plain_count_of_earlier_events(workspace):
    rows = asking([*"abcdef"], ITEMS.item_id).merge(ITEMS[["item_id", "business", "category"]])
    features = features_of(workspace, views_at(workspace, CUTOFF)[1], rows.drop(columns="category"))
    past = random_events().query("timestamp < @CUTOFF").merge(ITEMS)
    past["lasting"] = past.clicked * 0.5 ** ((CUTOFF - past.timestamp) / timedelta(days=30))
    for name, keys in {
        "user_all": ["user_id"],
        "user_item": ["user_id", "item_id"],
        "user_category": ["user_id", "category"],
        "user_business": ["user_id", "business"],
        "user_area": ["user_id", "area_id"],
        "item_all": ["item_id"],
        "area_item": ["area_id", "item_id"],
        "business_category": ["business", "category"],
    }.items():
        sums = past.groupby(keys, dropna=False).agg(
            shown=("clicked", "size"), clicks=("clicked", "sum"), lasting=("lasting", "sum")
        )
        expected = rows[keys].merge(sums.reset_index(), how="left")[list(sums)].fillna(0).to_numpy() * [1, 1, 4]
        np.testing.assert_allclose(
            np.expm1(features[f"counts_{name}"][:, [0, 1, 7]]), expected, 1e-3, 1e-3, err_msg=name
        )


def test_a_habit_shows_at_its_own_hour(make_workspace):
    lunches = pd.DataFrame(
        {"user_id": "a", "item_id": "i0", "timestamp": pd.date_range("2024-03-01 12:00Z", periods=30)}
    )
    workspace = make_workspace(lunches, ITEMS)
    views = views_at(workspace, CUTOFF)[1]
    noon, night = (features_of(workspace, views, asking(["a"], ["i0"], hour))["counts_user_item"] for hour in (12, 0))
    assert noon[0, 10] > 1
    assert night[0, 10] < -1


def test_the_history_is_the_last_clicks_newest_first(workspace):
    features = features_of(workspace, views_at(workspace, CUTOFF)[1], asking(["a"], ["i0"]))
    clicks = random_events().query("user_id == 'a' and clicked and timestamp < @CUTOFF").nlargest(8, "timestamp")
    assert features["counts_history_keys"][0, :, 0].tolist() == [key("item", item) for item in clicks.item_id]
    ages = (CUTOFF - clicks.timestamp) / timedelta(days=1)
    np.testing.assert_allclose(features["counts_history"][0, :, 5], ages, atol=0.01)


def test_events_after_the_cutoff_change_no_view(workspace, make_workspace):
    mixed = pd.concat([random_events().query("timestamp < @CUTOFF"), random_events(1).query("timestamp >= @CUTOFF")])
    other = make_workspace(mixed, ITEMS, counts={"history": 8})
    assert views_at(workspace, CUTOFF)[1] == views_at(other, CUTOFF)[1]


def test_an_idle_users_row_does_not_change_between_snapshots(make_workspace):
    workspace = make_workspace(random_events().query("user_id != 'a' or timestamp < @CUTOFF"), ITEMS)
    before, after = (views_at(workspace, CUTOFF + timedelta(days=days))[1]["counts_user"] for days in (0, 9))
    assert before.slice(0, 1) == after.slice(0, 1)
    assert before.slice(1, 1) != after.slice(1, 1)


def test_views_made_shard_by_shard_are_the_same(workspace, make_workspace):
    sharded = make_workspace(random_events(), ITEMS, counts={"history": 8}, memory={"shard_events": 150})
    job, views = views_at(sharded, CUTOFF)
    assert len(job.past.shards()) > 5
    assert views == views_at(workspace, CUTOFF)[1]


def test_a_hot_update_gives_the_snapshots_rows(workspace):
    job, views = views_at(workspace, CUTOFF)
    assert dict(counting.encode_items(job, ["i0"])) == {"counts_item": views["counts_item"].slice(0, 1)}


def test_strangers_get_finite_features_and_flags(workspace):
    rows = asking([None, "new", "a"], ["unheard of", "i11"]).assign(area_id="elsewhere", business="new")
    features = features_of(workspace, views_at(workspace, CUTOFF)[1], rows)
    assert all(np.isfinite(values).all() for values in features.values())
    assert features["counts_user_missing"].tolist() == [1, 1, 1, 1, 0, 0]
    assert features["counts_item_missing"].tolist() == [1, 0] * 3
    assert not features["counts_user_all"][:4].any()


def test_a_rows_features_do_not_depend_on_the_other_rows(workspace):
    views, rows = views_at(workspace, CUTOFF)[1], asking([*"abc"], ITEMS.item_id)
    together, alone = features_of(workspace, views, rows), features_of(workspace, views, rows[20:21])
    for name, values in alone.items():
        np.testing.assert_allclose(values[0], together[name][20], 1e-5, 1e-6, err_msg=name)
