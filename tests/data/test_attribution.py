"""Impressions, clicks and orders become labelled events, and each delivery counts once."""

import pytest

from tiffin.errors import TiffinError

HEADER = "request_id,user_id,item_id,timestamp"
SHOWN = ["r1,u,a,2026-03-02 12:00", "r1,u,b,2026-03-02 12:00", "r2,u,a,2026-03-02 12:01", "r3,,a,2026-03-02 13:00"]
SHOWN += ["r4,v,a,2026-03-02 13:00", "r5,w,a,2026-03-02 14:00", "r6,x,a,2026-03-02 19:30", "r7,y,a,2026-03-02 20:00"]
CLICKS = ["r1,u,a,2026-03-02 12:02", "r1,u,a,2026-03-02 12:03", "r3,,a,2026-03-02 13:01", ",w,a,2026-03-02 14:01"]
CLICKS += ["r6,x,a,2026-03-02 19:31"]
ORDERS = [",u,a,2026-03-02 12:30,10", ",u,a,2026-03-02 12:40,2.5", ",u,a,2026-03-02 12:40,2.5"]
ORDERS += [",v,a,2026-03-02 13:10,4", ",w,a,2026-03-02 16:00,7", ",x,a,2026-03-02 19:35,1"]

QUERY = "select request_id, user_id, item_id, clicked, converted, amount from events"
EXPECTED = [
    ("r1", "u", "a", True, True, 12.5),  # Its own request's click, though r2 was shown since; two orders.
    ("r1", "u", "b", False, False, None),
    ("r2", "u", "a", False, False, None),
    ("r4", "v", "a", True, True, 4.0),  # An order stands for the click that was not logged.
    ("r3", None, "a", True, False, None),
    ("r5", "w", "a", True, False, None),
    (None, "w", "a", True, True, 7.0),  # Too late for r5, so an event of its own.
    ("r6", "x", "a", True, None, None),  # The window is still open.
    ("r7", "y", "a", False, False, None),
]


def test_separate_tables_are_joined_within_the_window(ask):
    events, clicks = ("\n".join([HEADER, *rows]) for rows in (SHOWN, CLICKS))
    orders = "\n".join([f"{HEADER},amount", *ORDERS])
    assert ask(QUERY, events, clicks=clicks, orders=orders, attribution_hours=1) == EXPECTED


def test_one_table_of_event_types_gives_the_same_events(ask):
    rows = (
        [f"{row},,Impression" for row in SHOWN]
        + [f"{row},,click" for row in CLICKS]
        + [f"{row},ORDER" for row in ORDERS]
    )
    assert ask(QUERY, "\n".join([f"{HEADER},amount,action", *rows]), attribution_hours=1) == EXPECTED


def test_views_are_the_clicks_of_a_log_that_has_no_others(typed):
    events = "user_id,item_id,ts,event\nu,a,2026-03-02,view\nu,a,2026-03-02,buy\nu,b,2026-03-09,view\n"
    types = typed(events).config.event_types
    assert (types.impression, types.click) == ((), ("view",))


def test_an_unknown_event_type_is_refused_until_it_is_listed(ask):
    events = "user_id,item_id,ts,event\nu,a,2026-03-02,click\nu,b,2026-03-02,cart\n"
    with pytest.raises(TiffinError, match=r'line 3: event "cart" .*\[event_types\]'):
        ask(QUERY, events)
    assert ask("select item_id from events", events, event_types={"ignore": ["cart"]}) == [("a",)]


def test_an_order_never_converts_another_businesss_item_of_the_same_id(ask):
    events = "user_id,item_id,ts,business\nu,1,2026-03-02 12:00,food\nu,1,2026-03-02 12:01,hotel\nv,1,2026-03-09,food"
    orders = "user_id,item_id,ts,business\nu,1,2026-03-02 12:30,food\n"
    query = "select business, converted from events where user_id = 'u'"
    assert ask(query, events, "item_id,business\n1,food\n1,hotel\n", orders=orders) == [
        ("food", True),
        ("hotel", False),
    ]


@pytest.mark.parametrize(
    ("extra", "cells", "events"),
    [("note", ["x", "x"], 1), ("line", ["1", "2"], 2), ("event_id,received", ["e1,1", "e1,2", "e2,3"], 2)],
)
def test_rows_count_once_unless_a_column_tells_them_apart(ask, extra, cells, events):
    text = "\n".join([f"user_id,item_id,timestamp,{extra}", *(f"u,a,2026-03-02,{cell}" for cell in cells)])
    assert ask("select count(*) from events", text) == [(events,)]
