from datetime import timedelta

import pytest

from tests.live import query, regular
from tiffin.data import open_log


@pytest.fixture(scope="package")
def asked(released):
    """A known user's request for five known items, an hour after the log's end."""
    item_ids = [row["item_id"] for row in query(released, "from items limit 5")]
    timestamp = (open_log(released).end + timedelta(hours=1)).isoformat()
    return {"user_id": regular(released), "item_ids": item_ids, "timestamp": timestamp, "area_id": "A000"}
