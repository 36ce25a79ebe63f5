"""The settings that the files' headers, and the time zone, suggest."""

from pathlib import Path
from typing import Any

import holidays
import pytz

from tiffin.config.inputs import EventTypes, InputConfig
from tiffin.data.columns import LAYOUTS, match, propose
from tiffin.data.inputs import configured_tables
from tiffin.data.sources import Source
from tiffin.data.staging import Stager, open_sources, staging

LABELLED_BY = ("clicked", "converted")


def country_of(zone: str) -> str | None:
    """The country whose holidays suit a zone. None for UTC."""
    countries = (code for code, zones in pytz.country_timezones.items() if zone in zones)
    return next((code for code in countries if hasattr(holidays, code)), None)


def propose_settings(root: Path, config: InputConfig, scratch: Path) -> dict[str, Any]:
    """Each table's section with its column mapping, and `event_types`. Refuses a table that lacks a column."""
    settings: dict[str, Any] = {}
    with staging(config, scratch) as stager:
        for name, table in configured_tables(config).items():
            layout = LAYOUTS[name]
            sources = open_sources(root, table, layout, stager.scratch)
            columns = propose(layout, sources[0].header, table.columns)
            found = [match(layout, source.header, columns, str(source.path)) for source in sources]
            if "event_type" in found[0] and "event_type" not in table.columns:
                kinds = (
                    {} if set(LABELLED_BY) & set(found[0]) else _event_types(stager, sources, found, config.event_types)
                )
                if any(kinds.values()):
                    settings["event_types"] = kinds
                elif "event_type" in columns:
                    del columns["event_type"]
                elif not kinds:
                    columns["event_type"] = ""
            settings[name] = table.model_dump(exclude_unset=True) | ({"columns": columns} if columns else {})
    return settings


def _event_types(
    stager: Stager, sources: list[Source], found: list[dict[str, int]], known: EventTypes
) -> dict[str, list[str]]:
    """`known`, without the kinds that the log never has: they decide whether it has impressions and conversions."""
    seen = set()
    for source, places in zip(sources, found, strict=True):
        if "event_type" in places:
            with source.reading():
                query = f"select distinct lower(trim(c{places['event_type']}::varchar)) from ({source.open()})"
                seen |= {value for (value,) in stager.db.sql(query).fetchall()}
    given = known.model_fields_set
    return {kind: list(names) if kind in given or seen & set(names) else [] for kind, names in known}
