"""The settings that the files' headers, and the time zone, suggest."""

from pathlib import Path
from typing import Any

import holidays
import pytz

from tiffin.config import Config
from tiffin.config.inputs import EventTypes
from tiffin.data.columns import LAYOUTS, available, match, propose
from tiffin.data.inputs import configured_tables
from tiffin.data.sources import Source
from tiffin.data.staging import Stager, open_sources, staging


def country_of(zone: str) -> str | None:
    """The country whose holidays suit a zone. None for UTC."""
    countries = (code for code, zones in pytz.country_timezones.items() if zone in zones)
    return next((code for code in countries if hasattr(holidays, code)), None)


def propose_settings(root: Path, config: Config, scratch: Path) -> dict[str, Any]:
    """Each table's section with its column mapping, and `event_types`. Refuses a table that lacks a column."""
    settings: dict[str, Any] = {}
    keys: dict[str, str] = {}
    with staging(config, scratch) as stager:
        for name, table in configured_tables(config).items():
            layout = LAYOUTS[name]
            sources = open_sources(root, table, layout, stager.scratch)
            # A table with both `store_id` and `product_id` means the one that the events do.
            shared = available(sources[0].header, {key: keys[key] for key in layout.required if key in keys})
            columns = propose(layout, sources[0].header, shared | table.columns)
            if name == "events":
                keys = {key: columns[key] for key in ("user_id", "item_id") if key in columns}
            found = {source: match(layout, source.header, columns, str(source.path)) for source in sources}
            first = found[sources[0]]
            if "event_type" in first:
                seen = set() if {"clicked", "converted"} & set(first) else _types_in(stager, found)
                kinds = _event_types(seen, config.event_types)
                # A column called `type` or `action` may be about something else, and one value says nothing.
                if len(seen) > 1 and (any(kinds.values()) or "event_type" not in columns):
                    settings["event_types"] = kinds
                elif "event_type" not in table.columns:
                    columns["event_type"] = ""
            settings[name] = table.model_dump(exclude_unset=True) | ({"columns": columns} if columns else {})
    return settings


def _types_in(stager: Stager, found: dict[Source, dict[str, int]]) -> set[str]:
    seen = set()
    for source, places in found.items():
        if "event_type" in places:
            with source.reading():
                query = f"select distinct lower(trim(c{places['event_type']}::varchar)) from ({source.open()})"
                seen |= {value for (value,) in stager.db.sql(query).fetchall() if value}
    return seen


def _event_types(seen: set[str], known: EventTypes) -> dict[str, list[str]]:
    """`known`, without the kinds that the log never has: they decide whether it has impressions and conversions."""
    kinds = {kind: list(names) if kind in known.model_fields_set or seen & set(names) else [] for kind, names in known}
    # In a shop's log of views and purchases, a view is of the item's own page.
    if not kinds["click"] and seen & set(kinds["impression"]) == {"view"} and not known.model_fields_set:
        return kinds | {"impression": [], "click": ["view"]}
    return kinds
