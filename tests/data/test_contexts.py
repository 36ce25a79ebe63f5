"""A request's meal, holiday, area and weather."""

import h3
import pyarrow as pa

from tiffin.clock import now
from tiffin.data import CANONICAL, Contexts, ingest


def test_meals_and_holidays_follow_each_citys_clock(ask):
    events = (
        "user_id,item_id,ts,city\n1,a,2026-01-12 12:30,Tokyo\n2,a,2026-01-12T03:30:00Z,Delhi\n3,a,2026-01-04 02:00,\n"
    )
    cities = {"Tokyo": {"timezone": "Asia/Tokyo", "country": "JP"}, "Delhi": {"timezone": "Asia/Kolkata"}}
    query = "select hour(timestamp), hour, weekday, daypart, day_type, holiday from events order by user_id"
    assert ask(query, events, timezone="Asia/Shanghai", cities=cities) == [
        (3, 12.5, 0, "lunch", "weekday", "Coming of Age Day"),
        (3, 9.0, 0, "breakfast", "weekday", None),
        (18, 2.0, 6, "night", "weekday", None),  # A Sunday on which China works.
    ]


def test_a_days_weather_covers_its_local_date_and_the_events_own_comes_first(ask):
    rows = ["2026-03-02 00:10,", "2026-03-02 23:50,", "2026-03-02 23:55,Hail", "2026-03-03,"]
    events = "user_id,item_id,ts,weather\n" + "\n".join(f"u,a,{row}" for row in rows)
    weather = "date,weather,temperature,city\n2026-03-02,Light_Rain,8,Tokyo\n"
    assert ask("select weather, temperature from events", events, weather=weather, timezone="Asia/Tokyo") == [
        ("light rain", 8), ("light rain", 8), ("hail", 8), (None, None),
    ]  # fmt: skip


def test_a_request_gets_the_last_reading_of_its_area_and_never_a_later_one(ask):
    rows = ["2026-03-02 08:59,x", "2026-03-02 09:59:59.9,x", "2026-03-02 10:00,x", "2026-03-02 10:01,y", "2026-03-04,x"]
    events = "user_id,item_id,ts,area_id\n" + "\n".join(f"u,a,{row}" for row in rows)
    weather = "timestamp,area_id,weather\n2026-03-02 09:00,,dry\n2026-03-02 10:00,x,rain\n"
    assert ask("select list(weather) from events", events, weather=weather) == [([None, "dry", "rain", "dry", None],)]


def test_an_area_is_the_requests_own_or_its_cell_and_never_the_items(ask):
    places = ["north,35.6,139.7", ",35.6,139.7", ",0,0", ",95,200", ",,"]
    events = "user_id,item_id,ts,area_id,lat,lon\n" + "\n".join(f"{n},a,2026-03-02,{at}" for n, at in enumerate(places))
    assert ask("select area_id, lat from events", events, "item_id,lat,lon\na,35,139\n") == [
        ("north", 35.6), (h3.latlng_to_cell(35.6, 139.7, 7), 35.6), (None, None), (None, None), (None, None),
    ]  # fmt: skip


def test_a_request_is_described_as_the_same_row_of_the_log_was(city):
    log = ingest(city)
    logged = log.before(log.end).db.sql("from events").to_arrow_table().cast(CANONICAL)
    asked = logged.select(["user_id", "item_id", "timestamp", "area_id", "lat", "lon"])
    context = [
        name
        for name in CANONICAL.names
        if name not in ("request_id", "clicked", "converted", "amount", "baseline_score")
    ]
    assert Contexts(city).describe(asked).select(context).equals(logged.select(context))


def test_a_bare_request_is_made_now(city):
    before = now()
    [row] = Contexts(city).describe(pa.table({"user_id": [""], "item_id": ["never seen"]})).to_pylist()
    assert before <= row["timestamp"] <= now()
    assert (row["user_id"], row["business"], row["area_id"]) == (None, "unknown", None)
