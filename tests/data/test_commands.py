"""`tiffin init` and `tiffin check`."""

import json
import subprocess
import sys

import pandas as pd
import pytest
from typer.testing import CliRunner

from tiffin.cli import app
from tiffin.data import ingest
from tiffin.errors import TiffinError
from tiffin.pipeline.check import check
from tiffin.pipeline.init import init
from tiffin.workspace import Workspace

EVENTS = """UID,shop_id,ts_ms,is_click,position
007,a,1772400000000,1,1
007,a,1772400060000,1,1
007,a,1772400060000,1,1
7,b,1772400120000,0,2
,a,1772400180000,1,1
"""


@pytest.fixture
def files(tmp_path):
    (tmp_path / "events.csv").write_text(EVENTS)
    (tmp_path / "items.csv").write_text("id,title\na,Ramen\n")
    return tmp_path / "events.csv", tmp_path / "items.csv"


def test_init_shows_its_proposal_and_check_counts_without_models_or_feast(files, tmp_path):
    arguments = ["--events", files[0], "--items", files[1], "--timezone", "Asia/Tokyo", "--set", 'anonymous_ids=["0"]']
    shown = CliRunner().invoke(app, ["init", *map(str, [tmp_path / "w", *arguments])]).stdout
    assert 'item_id = "shop_id"' in shown
    assert 'country = "JP"' in shown
    assert Workspace(tmp_path / "w").config.anonymous_ids == ("0",)
    assert "Ignored     events: position" in CliRunner().invoke(app, ["check", "-C", str(tmp_path / "w")]).stdout

    command = [sys.executable, "-X", "importtime", "-m", "tiffin", "check", "-C", tmp_path / "w", "--json"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    found = json.loads(run.stdout)
    counts = {"rows": 5, "events": 4, "clicks": 3, "users": 2, "items": 2, "duplicates": 1, "missing_items": 1}
    assert {name: found[name] for name in counts} == counts
    assert (found["first"], found["last"], found["repeat_rate"]) == (
        "2026-03-01T21:20:00Z",
        "2026-03-01T21:23:00Z",
        0.5,
    )
    assert "CVR head" in found["off"]
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert imported.isdisjoint({"feast", "torch", "tensorflow", "transformers", "pymilvus"})


def test_init_again_keeps_edits_and_refuses_other_input(files, tmp_path):
    settings = init(tmp_path, *files, timezone="UTC").root / "tiffin.toml"
    edited = "# mine\n" + settings.read_text()
    settings.write_text(edited)
    assert init(tmp_path, *files, timezone="UTC").config.events.path == "events.csv"
    with pytest.raises(TiffinError, match="exists, with timezone"):
        init(tmp_path, *files, timezone="Asia/Tokyo")
    assert settings.read_text() == edited


def test_init_leaves_nothing_behind_on_bad_input_and_stores_outside_paths_whole(files, tmp_path):
    events, items = files
    for wrong in (tmp_path / "absent.csv", items):
        with pytest.raises(TiffinError, match=wrong.name):
            init(tmp_path / "new" / "w", wrong, items, timezone="UTC")
    assert not (tmp_path / "new").exists()
    assert init(tmp_path / "w", *files, timezone="UTC").config.events.path == events.as_posix()


def test_check_warns_of_what_looks_wrong(typed):
    rows = [f"0,a,2026-03-02 12:0{n},40.7,-74,food" for n in range(6)]
    rows += ["u,b,2025-11-02 01:30,-74,40.7,Food", "v,a,2150-01-01,0,0,food"]
    found = check(
        typed(
            "\n".join(["user_id,item_id,timestamp,lat,lon,business", *rows]),
            "item_id,stars\na,4\nc,5\nTotal,#REF!\n",
            users="user_id\nnobody\n",
            weather="date,weather\n2026-03-02,dry\n",
            timezone="America/New_York",
        )
    )
    assert (found.impossible_coordinates, found.swapped_coordinates, found.future_events) == (1, 1, 1)
    expected = [
        'not in the catalogue, such as "b"', "impossible", "swapped", "future", "stars is mostly numbers",
        "users table", "anonymous_ids", "row of totals", "two businesses", "2 events are on days", "daylight saving",
    ]  # fmt: skip
    assert [words in warning for words, warning in zip(expected, found.warnings, strict=True)] == [True] * len(expected)


@pytest.mark.parametrize(
    ("rows", "warning"),
    [(["u,a,2026-03-02,0"], "No row is a click"), ([",a,2026-03-02,1", ",a,2026-03-03,0"], "No event has a user")],
)
def test_check_says_why_a_degenerate_log_cannot_be_learned_from(typed, rows, warning):
    [said] = check(typed("\n".join(["user_id,item_id,timestamp,clicked", *rows]))).warnings
    assert warning in said


def test_other_tables_are_joined_on_the_column_that_the_events_use(typed):
    events = "uid,product_id,ts,did_click\nu,a,2026-03-02,0\n"
    found = check(typed(events, "id,store_id,product_id\n1,s,a\n"))
    assert (found.columns["items"], found.missing_items) == ({"item_id": "product_id"}, 0)
    assert found.warnings == ["Every row counts as a click. If did_click says which are, set events.columns.clicked."]


def test_one_user_with_a_million_events_is_read(make_workspace):
    times = pd.date_range("2026-03-02", periods=1_000_000, freq="s", tz="UTC")
    events = pd.DataFrame({"user_id": 1, "item_id": 1, "timestamp": times})
    log = ingest(make_workspace(events, events[["item_id"]].head(1)))
    assert log.before(log.end).db.sql("select count(*), count(distinct user_id) from clicks").fetchall() == [(10**6, 1)]
