"""Times, IDs and numbers are read exactly, or not at all."""

import io
from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tiffin.data import Contexts, ingest, public_item_id, read_rows
from tiffin.errors import TiffinError

NOON = datetime(2026, 3, 2, 3, 5, tzinfo=UTC)
"""12:05 in Tokyo."""

TIMES = "select timestamp from events order by user_id::int"


def log_of(column, values, sep=","):
    rows = {"user_id": range(len(values)), "item_id": "a", "timestamp": "2026-03-02"} | {column: values}
    return pd.DataFrame(rows).to_csv(index=False, sep=sep)


def parquet_of(legacy=False, **columns):
    file = io.BytesIO()
    rows = {"user_id": ["1"], "item_id": ["a"], "timestamp": [NOON]} | columns
    pq.write_table(pa.table(rows), file, use_deprecated_int96_timestamps=legacy)
    return "events.parquet", file.getvalue()


def test_each_spelling_of_a_time_is_the_same_instant(ask):
    epoch = int(NOON.timestamp())
    spellings = [
        "2026-03-02 12:05:00", "2026-03-02T12:05", "2026-03-02T03:05:00.000Z", "2026-03-02T03:05Z",
        "2026-03-02 12:05:00+09", "2026-03-02 08:35:00 +0530", "2026-03-01T22:05-05:00", "2026-03-02 03:05:00 UTC",
        "2026/3/2 12:05", "2026.03.02 12:05:00", "2026年3月2日 12:05", "2 Mar 2026 12:05", "02-Mar-2026 12:05:00",
        "March 2, 2026 12:05 PM", "Mon, 02 Mar 2026 03:05:00 GMT", "20260302T030500Z", "202603021205",
        "20260302120500", "2026-03-02 12:05:00,000", f"{epoch}.0", *(str(epoch * 1000**n) for n in range(4)),
    ]  # fmt: skip
    read = ask(TIMES, log_of("timestamp", spellings), timezone="Asia/Tokyo")
    assert dict(zip(spellings, read, strict=True)) == dict.fromkeys(spellings, (NOON,))


@pytest.mark.parametrize(
    "events",
    [
        parquet_of(timestamp=[datetime(2026, 3, 2, 12, 5)]),
        parquet_of(timestamp=pa.array([NOON], pa.timestamp("ns", "America/New_York"))),
        parquet_of(timestamp=[int(NOON.timestamp()) * 1000]),
        parquet_of(legacy=True),
    ],
    ids=["local", "zoned", "milliseconds", "spark"],
)
def test_each_parquet_type_of_time_is_the_same_instant(ask, events):
    assert ask(TIMES, events, timezone="Asia/Tokyo") == [(NOON,)]


@pytest.mark.parametrize(("late", "month"), [("13/04/2026", 4), ("04/13/2026", 3)])
def test_one_date_far_down_the_file_settles_day_and_month(ask, late, month):
    events = log_of("timestamp", ["03/04/2026 1:00 PM"] * 6000 + [late])
    assert ask("select month(timestamp), hour(timestamp) from events where user_id = '0'", events) == [(month, 13)]


def test_day_and_month_are_never_guessed(ask):
    events = log_of("timestamp", ["04/04/2026", "03/04/2026"])
    with pytest.raises(TiffinError, match=r'line 3: timestamp "03/04/2026" may have the day.*events.time_format'):
        ask(TIMES, events)
    assert ask(TIMES, events, tables={"events": {"time_format": "%d/%m/%Y"}})[1] == (datetime(2026, 4, 3, tzinfo=UTC),)


def test_an_hour_that_daylight_saving_skips_or_repeats_is_the_later_instant_in_files_and_requests(typed):
    clocks = [datetime(2026, 3, 8, 2, 30), datetime(2026, 11, 1, 1, 30)]
    workspace = typed(log_of("timestamp", clocks), timezone="America/New_York")
    log = ingest(workspace)
    later = [datetime(2026, 3, 8, 7, 30, tzinfo=UTC), datetime(2026, 11, 1, 6, 30, tzinfo=UTC)]
    assert [log.first, log.last] == later == [Contexts(workspace).localise(clock) for clock in clocks]


def test_a_table_may_be_in_another_zone_than_the_city(ask):
    events, tables = log_of("timestamp", ["2026-03-02 03:05"]), {"events": {"timezone": "UTC"}}
    assert ask("select timestamp, daypart from events", events, timezone="Asia/Tokyo", tables=tables) == [
        (NOON, "lunch")
    ]


@pytest.mark.parametrize(
    "events",
    [
        parquet_of(item_id=[42]),
        parquet_of(item_id=[42.0]),
        parquet_of(item_id=[b"42"]),
        parquet_of(item_id=pa.array([42], pa.decimal128(38, 9))),
        log_of("item_id", ["42.0"]),
        log_of("item_id", [" 42 "]),
    ],
)
def test_an_id_saved_as_another_type_meets_the_catalogues_text(ask, events):
    assert ask("select item_id, in_catalogue from items", events, "item_id\n42\n") == [("42", True)]


def test_ids_that_only_look_alike_stay_apart(ask):
    ids = ["7", "007", "7.0", "1e5", "4293e875", "NA", "null", "1234567890123456789", "1234567890123456788"]
    assert ask("select item_id from events order by user_id", log_of("item_id", ids)) == [(id,) for id in ids]


@pytest.mark.parametrize(
    "events",
    [
        parquet_of(item_id=[1234567890123456789.0]),
        parquet_of(item_id=pa.array([123456789.0], pa.float32())),
        log_of("item_id", ["1.23457E+18"]),
        log_of("item_id", ["1234567890123456768.0"]),
    ],
)
def test_a_float_id_that_lost_digits_is_refused(ask, events):
    with pytest.raises(TiffinError, match="has lost digits"):
        ask("from events", events)


@settings(max_examples=5, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\x1f"), min_size=1), min_size=30, unique=True)
)
def test_arbitrary_ids_come_back_unchanged(make_workspace, ids):
    events = pd.DataFrame({"user_id": ids, "item_id": ids, "timestamp": pd.date_range(NOON, periods=len(ids))})
    workspace = make_workspace(events, events[["item_id"]])
    log = ingest(workspace)
    stored = log.before(log.end).db.sql("select user_id, item_id from events").fetchall()
    assert [(user, public_item_id(item)) for user, item in stored] == list(zip(ids, ids, strict=True))
    [(_, asked)] = read_rows(workspace, workspace.root / "data" / "events.parquet", ["user_id", "item_id"])
    assert asked["user_id"].to_pylist() == asked["item_id"].to_pylist() == ids


def test_anonymous_events_belong_to_no_user(ask):
    events, query = log_of("user_id", ["0", "", "00"]), "select count(*), list(user_id) from clicks"
    assert ask(query, events, anonymous_ids=["0"]) == [(1, ["00"])]


@pytest.mark.parametrize(
    ("sep", "written", "numbers"),
    [
        (",", ["1.234", "1e3", "−1.5", "１２", "$3", "NaN", "n/a"], [1.234, 1000, -1.5, 12, 3, None, None]),
        (",", ["1,234", "12.5"], [1234, 12.5]),
        (";", ["1.234", "12,5", "1\u00a0234,5 €"], [1234, 12.5, 1234.5]),
    ],
)
def test_numbers_follow_the_files_decimal_mark(ask, sep, written, numbers):
    assert ask("select list(amount order by user_id) from events", log_of("amount", written, sep)) == [(numbers,)]


@pytest.mark.parametrize(("sep", "written"), [(",", "1,234"), (";", "1.234")])
def test_a_decimal_mark_is_never_guessed(ask, sep, written):
    events = log_of("amount", [written], sep)
    with pytest.raises(TiffinError, match=r"line 2: .*events\.decimal"):
        ask("from events", events)
    assert ask("select amount from events", events, tables={"events": {"decimal": written[1]}}) == [(1.234,)]


def test_extra_columns_are_numbers_unless_they_are_codes_or_lists(typed):
    items = 'item_id,Rating,Brand ID,post,tags,open,author\na,4.5,1,01,"3,7",true,7581351\nb,,2,2,1,FALSE,74211\n'
    log = ingest(typed(items=items))
    past = log.before(log.end)
    numbers = [name for name, kind in past.item_attributes.items() if kind == "number"]
    assert numbers == ["open", "rating"]
    assert past.db.sql("select columns('attribute_') from items").fetchall() == [
        ("7581351", "1", 1.0, "01", 4.5, "3,7"),
        ("74211", "2", 0.0, "2", None, "1"),
    ]
