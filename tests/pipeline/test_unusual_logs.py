"""Logs at the edge of what is possible finish, or say why they cannot."""

import html

import numpy as np
import pandas as pd
import pytest

from tiffin.errors import TiffinError
from tiffin.pipeline.recommend import recommend
from tiffin.pipeline.run import run
from tiffin.pipeline.score import score

AWKWARD = [
    "007",
    "7",
    "NA",
    "null",
    "9223372036854775807",
    "a'b",
    'a"b',
    "a\\",
    "<b>&amp;",
    "麻辣烫",
    "ﾗｰﾒﾝ",
    "🍜",
    "a,b",
]


def arbitrary_text(rng, count):
    """The awkward IDs, then random printable ones from all over Unicode."""
    letters = [letter for letter in map(chr, range(33, 0x1F700)) if letter.isprintable()]
    return np.array(AWKWARD + ["".join(rng.choice(letters, 5)) for _ in range(count - len(AWKWARD))], object)


def log_of(rng, users, items, rows=3000):
    return pd.DataFrame(
        {
            "user_id": np.resize(users, rows),
            "item_id": rng.choice(items, rows),
            "timestamp": pd.date_range("2026-01-01", periods=rows, freq="10min"),
            "clicked": rng.random(rows) < 0.4,
        }
    )


def answers(command, workspace, rows, folder):
    rows.to_parquet(folder / "in.parquet", index=False)
    command(workspace, folder / "in.parquet", folder / "out.parquet")
    return pd.read_parquet(folder / "out.parquet")


def test_any_text_comes_back_unchanged_and_random_labels_show_no_lift(make_workspace, quick, tmp_path):
    rng = np.random.default_rng(0)
    ids = arbitrary_text(rng, 60)
    items = pd.DataFrame({"item_id": ids, "business": np.resize(ids[5:12], 60), "name": ids, "category": ids[::-1]})
    events = log_of(rng, ids, ids, rows=6000).assign(area_id='the "only" area\'s name')
    workspace = make_workspace(events, items, **quick)

    report = run(workspace)
    assert report.lift.low < 0 < report.lift.high
    assert report.advice["overall"].startswith("No measurable gain")
    page = report.html.read_text(encoding="utf-8")
    assert "<b>" not in page
    assert all(f"business: {name}<" in html.unescape(page) for name in items.business)

    requests = events.tail(200).drop(columns="clicked").reset_index(drop=True)
    scored = answers(score, workspace, requests, tmp_path)
    pd.testing.assert_frame_equal(scored.drop(columns="ctr"), requests)
    assert scored.ctr.between(0.1, 0.9).all()
    queries = pd.DataFrame({"user_id": ids, "business": items.business})
    top = answers(recommend, workspace, queries, tmp_path)
    assert top.query("rank == 1")[["user_id", "business"]].reset_index(drop=True).equals(queries)
    assert set(top.item_id) == set(ids)
    assert len(top.merge(items)) == len(top)


@pytest.mark.parametrize("users", [1, 3000], ids=["one user", "one event per user"])
def test_a_log_with_no_users_to_compare_finishes_without_a_verdict(make_workspace, quick, users):
    items = pd.DataFrame({"item_id": np.arange(30).astype(str)})
    events = log_of(np.random.default_rng(0), np.arange(users).astype(str), items.item_id)
    assert run(make_workspace(events, items, **quick)).advice["overall"].startswith("No verdict")


def test_a_log_with_no_click_says_so(make_workspace):
    events = log_of(np.random.default_rng(0), ["u"], ["x"]).assign(clicked=False)
    with pytest.raises(TiffinError, match="no click"):
        run(make_workspace(events, pd.DataFrame({"item_id": ["x"]})))
