"""Small workspaces from files typed out in the tests."""

import itertools

import pytest

from tiffin.data import ingest
from tiffin.pipeline.init import init

EVENTS = "user_id,item_id,timestamp\nu,a,2026-03-02 12:00:00\n"
ITEMS = "item_id\na\n"


@pytest.fixture
def typed(tmp_path):
    """A workspace whose tables are given as CSV text or bytes, as (file name, content), or as a path."""
    numbers = itertools.count()

    def make(events=EVENTS, items=ITEMS, timezone="UTC", **settings):
        root = tmp_path / f"typed{next(numbers)}"
        root.mkdir()
        for name, given in {"events": events, "items": items, **settings}.items():
            if name in ("events", "items", "users", "weather", "clicks", "orders"):
                if isinstance(given, str | bytes | tuple):
                    file, content = given if isinstance(given, tuple) else (f"{name}.csv", given)
                    given = root / file
                    given.write_bytes(content.encode() if isinstance(content, str) else content)
                settings[name] = given
        return init(root, timezone=timezone, **settings)

    return make


@pytest.fixture
def ask(typed):
    """The rows of a query on the whole log of a `typed` workspace."""

    def rows(query, *tables, **settings):
        log = ingest(typed(*tables, **settings))
        return log.before(log.end).db.sql(query).fetchall()

    return rows
