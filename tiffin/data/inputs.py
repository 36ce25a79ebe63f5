"""All of a workspace's input, read and judged. `check` reports on it; `ingest` stores it."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from tiffin.clock import HOUR
from tiffin.config.inputs import InputConfig, TableConfig
from tiffin.data.attribution import attribute
from tiffin.data.columns import KEYS, LAYOUTS, REQUEST, typed_columns
from tiffin.data.conversion import zone_of
from tiffin.data.past import Attributes
from tiffin.data.sql import literal, literals
from tiffin.data.staging import Staged, Stager, open_sources, staging
from tiffin.data.static import canonical_items, canonical_users, canonical_weather
from tiffin.errors import TiffinError
from tiffin.files import staged as staged_file
from tiffin.workspace import Workspace

LOGS = ("events", "clicks", "orders")


@dataclass(frozen=True)
class Inputs:
    """`db` has `users`, and `events`: typed, counted once and labelled, but unsorted and without context."""

    db: duckdb.DuckDBPyConnection
    tables: dict[str, Staged]
    items: pa.Table
    weather: pa.Table
    item_attributes: Attributes
    user_attributes: Attributes
    has: frozenset[str]
    duplicates: int
    set_aside: int
    notes: list[str]


def configured_tables(config: InputConfig) -> dict[str, TableConfig]:
    return {name: table for name in LAYOUTS if (table := getattr(config, name))}


def set_aside_path(workspace: Workspace) -> Path:
    return workspace.state / "set_aside.csv"


@contextmanager
def read_inputs(workspace: Workspace) -> Iterator[Inputs]:
    config = workspace.config
    with staging(config, workspace.cache, workspace.erased()) as stager:
        settings = configured_tables(config)
        # Every header, and then the small tables, come before the log: their faults should not wait for it.
        sources = {
            name: open_sources(workspace.root, settings[name], LAYOUTS[name], stager.scratch) for name in settings
        }
        order = sorted(settings, key=lambda name: name in LOGS)
        tables = {name: stager.stage(sources[name], settings[name], LAYOUTS[name]) for name in order}
        logs = {name: tables[name] for name in LOGS if name in tables}
        logged = {column for table in logs.values() for column in table.columns}
        for table in tables.values():
            _refuse_swapped_coordinates(stager, table)

        items, item_attributes = canonical_items(stager, tables["items"], "business" in logged)
        user_attributes = canonical_users(stager, tables.get("users"))
        weather = tables.get("weather")
        zone = zone_of(config, settings["weather"], "city" in weather.columns) if weather else ""
        readings = canonical_weather(stager, weather, logged, zone)
        for table in logs.values():
            reject_unplaced_items(stager, table)
        duplicates = sum(stager.drop_duplicates(table) for table in logs.values())
        has = _offered(config, tables, logged)
        _create_events(stager, logs, has)

        _write_set_aside(set_aside_path(workspace), stager.set_aside)
        if not stager.db.sql("select 1 from events limit 1").fetchall():
            why = (
                f"every row was set aside, the first as {stager.set_aside[0][2]}" if stager.set_aside else "it is empty"
            )
            raise TiffinError(f"{workspace.root / config.events.path}: the log has no events: {why}.")
        yield Inputs(
            stager.db, tables, items, readings, item_attributes, user_attributes,
            has, duplicates, len(stager.set_aside), stager.notes,
        )  # fmt: skip


def reject_unplaced_items(stager: Stager, table: Staged) -> None:
    """Rows whose item ID is in the table `shared` must say which business they mean."""
    if "item_id" in table.columns and stager.db.sql("from shared limit 1").fetchall():
        unsaid = "business is null" if "business" in table.columns else "true"
        cause = "'item ' || to_json(item_id) || ' is in two businesses of the catalogue, and the row names neither'"
        stager.reject(table, cause, f"where item_id in (from shared) and {unsaid}")


def _refuse_swapped_coordinates(stager: Stager, table: Staged) -> None:
    """A few impossible points are only noise. Most of a table is a wrong mapping."""
    if "lat" not in table.columns:
        return
    [(points, swapped, impossible)] = stager.db.sql(f"""
        select count(lat + lon), count_if(abs(lat) between 90.001 and 180 and abs(lon) <= 90),
               count_if(abs(lat) > 90 or abs(lon) > 180) from {table.name}
    """).fetchall()
    if points and impossible * 2 > points:
        lat, lon = table.columns["lat"], table.columns["lon"]
        fix = (
            f'They look swapped: set lat = "{lon}" and lon = "{lat}" under [{table.section}.columns] in tiffin.toml'
            if swapped * 2 > points
            else "Give latitude and longitude in degrees"
        )
        raise TiffinError(f"{table.sources[0].path}: {impossible:,} of {points:,} coordinates are impossible. {fix}.")


def _offered(config: InputConfig, tables: dict[str, Staged], logged: set[str]) -> frozenset[str]:
    """What the input offers. Columns and settings decide, never values, which could come from after a cutoff."""
    events, items = tables["events"].columns, tables["items"].columns
    typed = "event_type" in events
    orders = tables.get("orders") or (tables["events"] if typed and config.event_types.order else None)
    own_labels = not _is_attributed(tables)
    offers = {
        "impressions": config.event_types.impression if typed else "clicked" in events or config.clicks,
        "conversions": "converted" in events if own_labels else orders,
        "amount": "amount" in events if own_labels else orders and "amount" in orders.columns,
        "event_business": "business" in logged,
        "request_place": logged & {"area_id", "lat"},
        "item_coordinates": "lat" in items,
        "item_area": "lat" in items or "area_id" in items,
        "weather": config.weather or logged & {"weather", "temperature"},
        "holidays": config.country or any(city.country for city in config.cities.values()),
        "baseline_score": "baseline_score" in logged,
        "users": config.users,
    } | {name: name in items for name in ("name", "category", "description", "price")}
    return frozenset(name for name, offered in offers.items() if offered)


def _is_attributed(tables: dict[str, Staged]) -> bool:
    return "clicks" in tables or "orders" in tables or "event_type" in tables["events"].columns


def _create_events(stager: Stager, logs: dict[str, Staged], has: frozenset[str]) -> None:
    config = stager.config
    anonymous = ", ".join(map(literal, ("", *config.anonymous_ids)))

    def rows(table: Staged) -> str:
        columns = typed_columns((*KEYS, *REQUEST, "event_type", "clicked", "converted", "amount"), table.columns)
        row = f"rowid * {len(LOGS)} + {LOGS.index(table.section)} as id"
        user = f"case when user_id not in ({anonymous}) then user_id end"
        return f"(select * replace ({user} as user_id) from (select {row}, {columns} from {table.name}))"

    if not _is_attributed(logs):
        converted = (
            "if(clicked is false, coalesce(converted, false), converted)" if "conversions" in has else "converted"
        )
        stager.db.execute(f"""
            create view events as
            select * exclude (id, event_type) replace (coalesce(clicked, true) as clicked, {converted} as converted),
                   null::timestamptz as clicked_at, null::timestamptz as settled_at
            from {rows(logs["events"])}
        """)
        return
    if "converted" in logs["events"].columns:
        stager.notes.append("The events' converted column is not used: with joined tables, conversions are orders.")
    kinds = {"events": "'impression'" if "impressions" in has else "'click'", "clicks": "'click'", "orders": "'order'"}
    if "event_type" in logs["events"].columns:
        cases = (
            f"when list_contains({literals(map(str.lower, names))}, event_type) then '{kind}'"
            for kind, names in config.event_types
        )
        kinds["events"] = f"case {' '.join(cases)} end"
    logged = " union all ".join(f"select *, {kinds[name]} as kind from {rows(table)}" for name, table in logs.items())
    logged = f"select *, if(item_id in (from shared), business, '') as shared_by from ({logged}) where kind <> 'ignore'"
    attribute(stager.db, logged, round(config.attribution_hours * HOUR), "conversions" in has)


def _write_set_aside(path: Path, rows: list[tuple[str, str, str, str | None]]) -> None:
    path.unlink(missing_ok=True)
    if rows:
        with staged_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("file", "place", "cause", "row"), *rows])
