"""The user's tables to the canonical log."""

import hashlib
import shutil
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from tiffin.clock import from_micros
from tiffin.data.contexts import CANONICAL, INSTANT, Contexts, areas
from tiffin.data.log import Log, Manifest, manifest_path, open_log
from tiffin.data.sql import connect, identifier, literal
from tiffin.files import staged, write_text
from tiffin.workspace import Workspace

TYPES = {"timestamp": "timestamptz", "clicked": "boolean", "converted": "boolean"} | dict.fromkeys(
    ("amount", "lat", "lon", "baseline_score", "temperature", "price"), "double"
)
EVENTS = "request_id user_id item_id timestamp clicked converted amount business area_id lat lon baseline_score weather temperature".split()
ITEMS = "item_id business name category description area_id lat lon price".split()


def load(db: duckdb.DuckDBPyConnection, path: Path) -> duckdb.DuckDBPyRelation:
    return (
        db.read_parquet(str(path))
        if path.suffix == ".parquet"
        else db.read_csv(str(path), all_varchar=True, header=True)
    )


def typed(raw: duckdb.DuckDBPyRelation, names: list[str]) -> str:
    return ", ".join(f"{n if n in raw.columns else 'null'}::{TYPES.get(n, 'varchar')} as {n}" for n in names)


def _static(raw: duckdb.DuckDBPyRelation, names: list[str]) -> tuple[pa.Table, dict]:
    kinds, select = {}, typed(raw, names)
    for i, c in enumerate(c for c in raw.columns if c not in names):
        q = identifier(c)
        number = raw.aggregate(f"count({q}) = count(try_cast({q} as double))").fetchall()[0][0]
        kinds[c] = "number" if number else "text"
        select += f", {q}::{'double' if number else 'varchar'} as attribute_{i}"
    return raw.select(select).order("1").to_arrow_table(), kinds


def ingest(workspace: Workspace) -> Log:
    config, root = workspace.config, workspace.root
    paths = [root / t.path for t in (config.events, config.items, config.users, config.weather) if t]
    inputs = hashlib.sha256(
        repr([(p.stat().st_size, p.stat().st_mtime_ns) for p in paths] + sorted(workspace.erased())).encode()
    ).hexdigest()[:16]
    current = manifest_path(workspace)
    if current.exists() and (log := open_log(workspace)).manifest.inputs == inputs:
        return log
    db = connect(workspace.cache)
    db.execute(f"set TimeZone = {literal(config.timezone)}")
    shutil.rmtree(current.parent, ignore_errors=True)
    raw, raw_items = load(db, root / config.events.path), load(db, root / config.items.path)
    raw = raw.filter(
        f"not list_contains({sorted(workspace.erased())}::varchar[], sha256(coalesce(user_id::varchar, '')))"
    )
    with staged(current.with_name(inputs)) as folder:
        folder.mkdir()
        items, item_attributes = _static(raw_items, ITEMS)
        place = (items[n].combine_chunks() for n in ("area_id", "lat", "lon"))
        items = items.set_column(5, "area_id", areas(*place, config.area_resolution))
        if "business" not in raw.columns + raw_items.columns:
            items = items.set_column(1, "business", pa.array(["all"] * len(items)))
        pq.write_table(items, folder / "items.parquet")
        users, user_attributes = _static(
            load(db, root / config.users.path) if config.users else db.sql("select '' as user_id limit 0"), ["user_id"]
        )
        pq.write_table(users, folder / "users.parquet")
        weather = load(db, root / config.weather.path) if config.weather else db.sql("select null as date limit 0")
        daily = "date" in weather.columns
        when = "date::timestamp" if daily else "timezone('UTC', timestamp::timestamptz)"
        area = "area_id" if "area_id" in weather.columns else "null"
        pq.write_table(
            weather.select(
                f"{when} as timestamp, {daily} as daily, {area}::varchar as place, {typed(weather, ['weather', 'temperature'])}"
            ).to_arrow_table(),
            folder / "weather.parquet",
        )
        rows = (
            raw.select(typed(raw, EVENTS))
            .select("* replace (coalesce(clicked, true) as clicked)")
            .order("timestamp, user_id, request_id, item_id")
            .to_arrow_table()
        )
        events = Contexts(workspace, folder).describe(rows)
        for name in ("clicked_at", "settled_at"):
            events = events.append_column(name, pa.nulls(len(events), INSTANT))
        pq.write_table(events, folder / "events.parquet")
    e, i = set(raw.columns), set(raw_items.columns)
    has = {
        "impressions": "clicked" in e,
        "conversions": "converted" in e,
        "event_business": "business" in e,
        "request_place": e & {"lat", "area_id"},
        "item_coordinates": "lat" in i,
        "item_area": i & {"lat", "area_id"},
        "weather": config.weather or "weather" in e,
        "holidays": config.country,
        "users": config.users,
    }
    has |= {n: n in e for n in ("amount", "baseline_score")} | {
        n: n in i for n in ("name", "category", "description", "price")
    }
    times = events["timestamp"].cast(pa.int64())
    manifest = Manifest(
        fingerprint=inputs,
        inputs=inputs,
        first=from_micros(times[0].as_py()),
        last=from_micros(times[-1].as_py()),
        has=[n for n in has if has[n]],
        item_attributes=item_attributes,
        user_attributes=user_attributes,
    )
    write_text(current, manifest.model_dump_json())
    return Log(workspace, manifest)
