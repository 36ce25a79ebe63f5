"""The user's tables, read into one canonical log that can be viewed as of any time."""

from tiffin.data.calendar import DAY_TYPES, DAYPARTS
from tiffin.data.catalogue import public_item_id
from tiffin.data.contexts import CANONICAL, Contexts, area_of
from tiffin.data.ingest import forget_erased, ingest
from tiffin.data.log import ITEM_CHANGES, Log, item_changes, item_changes_path, open_log
from tiffin.data.past import EVERYONE, Excerpt, Past
from tiffin.data.rows import read_rows, write_rows
from tiffin.data.sql import quantile_sql
from tiffin.data.weather import normalise_weather

__all__ = [
    "CANONICAL",
    "DAYPARTS",
    "DAY_TYPES",
    "EVERYONE",
    "ITEM_CHANGES",
    "Contexts",
    "Excerpt",
    "Log",
    "Past",
    "area_of",
    "forget_erased",
    "ingest",
    "item_changes",
    "item_changes_path",
    "normalise_weather",
    "open_log",
    "public_item_id",
    "quantile_sql",
    "read_rows",
    "write_rows",
]
