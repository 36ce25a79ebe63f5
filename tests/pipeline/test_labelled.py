from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd

from tiffin.data import ingest, open_log
from tiffin.pipeline.labelled import labelled_rows

START = datetime(2024, 3, 1, tzinfo=UTC)
ITEMS = pd.DataFrame(
    {
        "item_id": [f"i{n}" for n in range(41)],
        "business": ["food", "shop"] * 20 + ["food"],
        "area_id": ["north", "north", "south", "south"] * 10 + ["island"],
    }
)


def clicks_only(make_workspace):
    """Baskets of two. The first eight items and the island's are there from the start; the rest arrive later."""
    random = np.random.default_rng(0)
    items = [40, *range(8), *(random.integers(0, 8 + n // 20) if n % 9 else 40 for n in range(591))]
    events = pd.DataFrame(
        {
            "user_id": random.choice([*"abcde"], 300).repeat(2),
            "item_id": ITEMS.item_id[items].to_numpy(),
            "timestamp": pd.date_range(START, periods=300, freq="h").repeat(2),
        }
    )
    workspace = make_workspace(events, ITEMS)
    log = ingest(workspace)
    return events, labelled_rows(workspace, log, START + timedelta(days=1), log.end).to_pandas()


def test_negatives_share_a_clicks_place_and_business_and_already_existed(make_workspace):
    events, rows = clicks_only(make_workspace)
    rows["place"] = rows.item_id.map(ITEMS.set_index("item_id").area_id)
    clicks, negatives = rows[rows.clicked], rows[~rows.clicked]
    assert len(negatives) > 2 * len(clicks)
    assert (rows.item_id.map(events.groupby("item_id").timestamp.min()) < rows.timestamp).all()
    assert negatives.merge(events, on=["user_id", "item_id", "timestamp"]).empty
    # The island has one item, so its negatives come from the whole business.
    elsewhere = negatives[~negatives.timestamp.isin(clicks.timestamp[clicks.place == "island"])]
    keys = ["user_id", "timestamp", "business", "place"]
    assert len(elsewhere.merge(clicks[keys].drop_duplicates())) == len(elsewhere) < len(negatives)


def test_the_same_seed_draws_the_same_negatives(make_workspace):
    pd.testing.assert_frame_equal(clicks_only(make_workspace)[1], clicks_only(make_workspace)[1])


def test_a_repeat_is_an_item_that_the_user_clicked_strictly_earlier(make_workspace):
    events, rows = clicks_only(make_workspace)
    first = rows[["user_id", "item_id"]].merge(events.groupby(["user_id", "item_id"], as_index=False).min(), how="left")
    assert rows.repeat.tolist() == (first.timestamp < rows.timestamp).tolist()


def test_a_limit_samples_whole_requests(city):
    log = open_log(city)
    every, some = (labelled_rows(city, log, log.first, log.end, limit=limit).to_pandas() for limit in (None, 2000))
    assert 1600 < len(some) < 2400 < len(every)
    sizes, kept = (rows.groupby(["user_id", "timestamp"]).size() for rows in (every, some))
    assert (sizes[kept.index] == kept).all()
