"""Tiffin's input columns, and which of the user's columns each one is."""

import re
import unicodedata
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from tiffin.errors import TiffinError

Kind = Literal["id", "text", "time", "label", "number"]

SQL_TYPES = {"id": "varchar", "text": "varchar", "time": "timestamptz", "label": "boolean", "number": "double"}

COLUMNS: dict[str, tuple[Kind, str]] = {
    "user_id": ("id", "uid user customer_id member_id buyer_id visitor_id client_id household_id 用户id ユーザーid"),
    "item_id": (
        "id",
        "poi_id shop_id store_id merchant_id restaurant_id venue_id vendor_id product_id sku_id iid item sku "
        "wm_poi_id business_id 商家id 店舗id",
    ),
    "timestamp": (
        "time",
        "event_timestamp event_time event_ts ts ts_ms ts_us timestamp_ms time_ms event_time_ms datetime occurred_at "
        "request_time impression_time click_time clicked_at order_time ordered_at time created_at "
        "event_date order_date date dt day 时间 日時 日期 日付",
    ),
    "request_id": ("id", "req_id impression_id pv_id page_view_id search_id"),
    "event_id": ("id", "message_id"),
    "event_type": ("text", "event_name event action action_type behavior_type behavior behaviour type"),
    "clicked": ("label", "is_click is_clicked was_clicked has_click click_flag click is_clk clk label"),
    "converted": ("label", "is_converted is_conversion conversion is_order is_ordered ordered purchased is_buy is_pay"),
    "amount": ("number", "order_amount order_value pay_amount gmv revenue"),
    "business": ("text", "business_line business_type biz biz_line biz_type vertical"),
    "city": ("text", "city_id city_name"),
    "area_id": ("id", "aoi_id aoi geohash"),
    "lat": ("number", "latitude user_lat request_lat poi_lat shop_lat store_lat"),
    "lon": ("number", "lng long longitude user_lon user_lng request_lon poi_lon poi_lng shop_lon shop_lng store_lon"),
    "weather": ("text", "condition conditions weather_condition 天气 天気"),
    "temperature": ("number", "temp temp_c temperature_c 气温 気温"),
    "baseline_score": ("number", "pctr ranker_score model_score"),
    "name": ("text", "title item_name poi_name shop_name store_name merchant_name restaurant_name product_name"),
    "category": ("text", "categories category_name cuisine"),
    "description": ("text", "desc"),
    "price": ("number", "avg_price average_price"),
}
"""Each column's kind, and the other names that `init` recognises for it, likeliest first."""


@dataclass(frozen=True)
class Layout:
    """The columns of one input table."""

    section: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    attributes: bool = False
    """Whether the other columns become static features."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.required + self.optional


KEYS = ("user_id", "item_id", "timestamp")
REQUEST = ("request_id", "business", "city", "area_id", "lat", "lon", "weather", "temperature", "baseline_score")
FACTS = ("business", "name", "category", "description", "area_id", "lat", "lon", "price")

LAYOUTS = {
    layout.section: layout
    for layout in (
        Layout("events", KEYS, (*REQUEST, "event_id", "event_type", "clicked", "converted", "amount")),
        Layout("clicks", KEYS, (*REQUEST, "event_id")),
        Layout("orders", KEYS, (*REQUEST, "event_id", "amount")),
        Layout("items", ("item_id",), FACTS, attributes=True),
        Layout("users", ("user_id",), attributes=True),
        Layout("weather", ("timestamp",), ("area_id", "city", "weather", "temperature")),
    )
}


def plain_name(header: str) -> str:
    """`user_id` from `User ID`."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", header).casefold()))


@cache
def _key(header: str) -> str:
    return plain_name(header).replace("_", "")


def _places(header: Sequence[str], name: str) -> list[int]:
    """Where `name` stands in the header: as written, or else in any case and spacing."""
    exact = [place for place, cell in enumerate(header) if cell == name]
    return exact or [place for place, cell in enumerate(header) if _key(name) and _key(cell) == _key(name)]


def propose(layout: Layout, header: Sequence[str], given: Mapping[str, str]) -> dict[str, str]:
    """`given`, and a mapping for each further column that the header has under another well-known name."""
    mapping = dict(given)
    taken = {
        place for name in layout.names for place in _places(header, given.get(name, name))[:1] if given.get(name) != ""
    }
    for name in layout.names:
        if name in given or _places(header, name):
            continue
        aliases = (["id"] if layout.attributes and name in layout.required else []) + COLUMNS[name][1].split()
        free = (place for alias in aliases for place in _places(header, alias) if place not in taken)
        if (place := next(free, None)) is not None:
            mapping[name] = header[place].strip()
            taken.add(place)
    return mapping


def is_header(layout: Layout, cells: Sequence[str], given: Mapping[str, str]) -> bool:
    """Whether a row names the required columns, as a title above the table does not."""
    mapping = propose(layout, cells, {name: column for name, column in given.items() if _places(cells, column)})
    return all(_places(cells, mapping.get(name, name)) for name in layout.required)


def available(header: Sequence[str], mapping: Mapping[str, str]) -> dict[str, str]:
    """The entries of `mapping` that this header can satisfy."""
    return {name: column for name, column in mapping.items() if not column or _places(header, column)}


def match(layout: Layout, header: Sequence[str], mapping: Mapping[str, str], file: str) -> dict[str, int]:
    """The position of each of Tiffin's columns that the file has. Mapping a column to "" leaves it out."""
    setting = f"{layout.section}.columns"
    if unknown := sorted(set(mapping) - set(LAYOUTS[layout.section].names)):
        raise TiffinError(f"tiffin.toml: {setting}.{unknown[0]} is not one of {', '.join(layout.names)}.")
    # Required columns cannot be left out, so a well-known name such as the weather's `date` needs no mapping.
    mapping = {
        name: column
        for name, column in propose(layout, header, mapping).items()
        if name in (*mapping, *layout.required)
    }
    mapped = {place for column in mapping.values() if column for place in _places(header, column)}
    found = {}
    for name in layout.names:
        column = mapping.get(name, name)
        places = [place for place in _places(header, column) if column and (name in mapping or place not in mapped)]
        if len(places) > 1:
            raise TiffinError(f'{file}: {len(places)} columns are named "{column}". Rename all but one.')
        if places:
            found[name] = places[0]
        elif name in layout.required or mapping.get(name):
            raise TiffinError(
                f'{file}: no column is named "{column or name}". It has: {", ".join(header)[:400]}. '
                f"Set {setting}.{name} in tiffin.toml."
            )
    if ("lat" in found) != ("lon" in found):
        missing = "lon" if "lat" in found else "lat"
        raise TiffinError(f'{file}: no column is named "{missing}". Set {setting}.{missing} in tiffin.toml.')
    return found


def typed_columns(names: Sequence[str], present: Container[str]) -> str:
    """A select list of `names`, with a NULL of the right type for each that is not `present`."""
    return ", ".join(name if name in present else f"null::{SQL_TYPES[COLUMNS[name][0]]} as {name}" for name in names)
