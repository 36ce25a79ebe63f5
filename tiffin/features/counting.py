"""The producer of counts and histories: tallies per user, item, area and business, and each user's last clicks."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiffin.clock import DAY
from tiffin.config.ranker import CountsConfig
from tiffin.data import Excerpt, Past, quantile_sql
from tiffin.features.counting_tables import (
    Frozen,
    attribute_columns,
    create_items,
    create_pairs,
    tally_sql,
    totals_sql,
    users_sql,
)
from tiffin.features.counts import crossed_facets
from tiffin.features.job import Job
from tiffin.features.tallies import STATISTICS, key
from tiffin.files import write_text
from tiffin.spread import Tables, spread
from tiffin.stores import ragged, vectors

FROZEN = "frozen.json"
TOTALS = "totals"
PLACES = 128

SHARED_TALLIES = 1024
"""Kept per area and per business. Many requests read these rows, so they are shorter than a user's."""


def fit(job: Job) -> dict[str, Any]:
    """Fix each business's usual rates, and the bands of numeric attributes."""
    found = job.past.db.sql("""
        select business, count(*), count_if(clicked), coalesce(count_if(converted), 0)
        from events group by business order by business""").fetchall()
    counts = np.array([row[1:] for row in found], float).reshape(-1, 3)
    usual = counts[:, 1:].sum(0) / max(counts[:, 0].sum(), 1)
    smoothed = (counts[:, 1:] + 50 * usual) / (counts[:, :1] + 50)
    # Binary fractions, so that sums of them are exact in whatever order threads add them.
    usual, smoothed = np.round(usual * 2**20) / 2**20, np.round(smoothed * 2**20) / 2**20
    frozen = Frozen(
        rates={row[0]: rates for row, rates in zip(found, smoothed.tolist(), strict=True)},
        usual=usual.tolist(),
        items=_bands(job.past, "items"),
        users=_bands(job.past, "users"),
    )
    write_text(job.folder / FROZEN, frozen.model_dump_json())
    return {"click_rate": frozen.usual[0], "businesses": len(found)}


def snapshot(job: Job) -> Tables:
    """Users shard by shard, then all else from the shards' totals."""
    past, frozen = job.past, _frozen(job)
    statistics = ", ".join(f"{name} double" for name in STATISTICS)
    past.db.execute(f"create or replace temp table totals (item_id text, business text, area_id text, {statistics})")
    for name, table in spread(partial(_Shards, frozen, job.config.counts), past.shards(), job.ray):
        if name == TOTALS:
            past.db.from_arrow(table).insert_into("totals")
        else:
            yield name, table

    facets = create_items(past, frozen)
    yield "counts_item", _items(past, "totals")
    if "event_business" in past.has:
        query = f"select item_id, business, {tally_sql(past)} from totals group by all order by all"
        yield "counts_offer", _with_tally(past, query)
    for owner, column in {"business": "business", "area": "area_id"}.items():
        query = f"select distinct {column} from totals where {column} is not null order by all"
        if len(owners := past.db.sql(query).to_arrow_table()):
            keyed = "totals join keyed_items using (item_id)"
            rows = _tallies(past, keyed, column, crossed_facets(owner, facets), SHARED_TALLIES)
            yield f"counts_{owner}", _with_lists(owners, rows, keys=["key"], tallies=list(STATISTICS))


def encode_items(job: Job, item_ids: list[str]) -> Tables:
    """The rows that `snapshot` would give for these items, for a hot update."""
    frozen = _frozen(job)
    create_items(job.past, frozen, item_ids)
    create_pairs(job.past, frozen)
    yield "counts_item", _items(job.past, f"({totals_sql()})")


def _frozen(job: Job) -> Frozen:
    return Frozen.model_validate_json((job.folder / FROZEN).read_bytes())


def _items(past: Past, totals: str) -> pa.Table:
    query = f"""
        select * exclude (lat, lon),
               [coalesce(lat, 0), coalesce(lon, 0), (lat + lon is not null)::int]::float[3] as position
        from keyed_items left join (select item_id, {tally_sql(past)} from {totals} group by all) using (item_id)
        order by item_id"""
    return _with_tally(past, query)


def _bands(past: Past, table: str) -> dict[str, list[float] | None]:
    def edges(column: str) -> list[float]:
        fifths = (past.db.sql(quantile_sql(table, column, fifth / 5)).fetchall() for fifth in range(1, 5))
        return sorted({edge for found in fifths for _, edge in found})

    return {
        name: edges(column) if number else None for name, (column, number) in attribute_columns(past, table).items()
    }


@dataclass(frozen=True)
class _Shards:
    frozen: Frozen
    settings: CountsConfig

    def __call__(self, shard: Excerpt) -> Tables:
        past = shard.open()
        with past.db:
            [(shown,)] = past.db.sql("select coalesce(list(distinct item_id), []) from events").fetchall()
            facets = crossed_facets("user", create_items(past, self.frozen, shown))
            create_pairs(past, self.frozen)
            yield "counts_user", self._users(past, facets)
            yield TOTALS, past.db.sql(totals_sql()).to_arrow_table()

    def _users(self, past: Past, facets: list[str]) -> pa.Table:
        db = past.db
        category = "key_category" if "category" in facets else "0"
        located = "coalesce(i.lat, 0)::float as lat, coalesce(i.lon, 0)::float as lon"
        users = db.sql(users_sql(past, self.frozen)).to_arrow_table()
        tallies = _tallies(past, "pairs", "user_id", [*facets, "business", "area"], self.settings.tallies)
        history = db.sql(f"""
            select user_id, key_item, {category} as key_category, key('area', area_id) as key_area, {located},
                   (i.lat + i.lon is not null)::float as located, hour::float as hour,
                   (day_type = 'weekend')::float as weekend, (epoch_us(timestamp) / {DAY})::float as day,
                   coalesce(converted, false)::float as converted
            from (
                select *, row_number() over (
                    partition by user_id order by timestamp desc, item_id, area_id, converted) as position
                from (select user_id, item_id, timestamp, area_id, hour, day_type, converted from clicks)
                qualify position <= {self.settings.history}
            ) join keyed_items i using (item_id) order by user_id, position""").to_arrow_table()
        places = db.sql(f"""
            select user_id, {located}, sum(clicks)::float as clicks
            from pairs join keyed_items i using (item_id)
            where user_id is not null and clicks > 0 and lat + lon is not null
            group by user_id, item_id, i.lat, i.lon
            qualify row_number() over (partition by user_id order by max(last_click) desc, item_id) <= {PLACES}
            order by user_id, item_id""").to_arrow_table()
        users = _with_lists(users, tallies, keys=["key"], tallies=list(STATISTICS))
        users = _with_lists(users, history, history_keys=history.column_names[1:4], history=history.column_names[4:])
        return _with_lists(users, places, places=places.column_names[1:])


def _tallies(past: Past, rows: str, owner: str, facets: list[str], limit: int) -> pa.Table:
    """Each owner's most clicked keys and its total, in the order of owner and key."""
    keys, tally = [str(key("all")), *(f"key_{facet}" for facet in facets)], tally_sql(past)
    tallies = " union all ".join(
        f"select {owner}, {column}::bigint as key, {tally} from {rows} where {owner} is not null group by 1, 2"
        for column in keys
    )
    return past.db.sql(f"""
        from ({tallies}) where key is not null
        qualify row_number() over (partition by {owner} order by clicks desc, shown desc, key) <= {limit}
        order by {owner}, key""").to_arrow_table()


def _matrix(rows: pa.Table, names: list[str]) -> Any:
    return np.column_stack([rows[name].fill_null(0).to_numpy() for name in names])


def _with_tally(past: Past, query: str) -> pa.Table:
    rows = past.db.sql(query).to_arrow_table()
    return rows.drop_columns(list(STATISTICS)).append_column("tally", vectors(_matrix(rows, list(STATISTICS))))


def _with_lists(owners: pa.Table, rows: pa.Table, **lists: list[str]) -> pa.Table:
    """Give each owner the named columns of its rows, record after record. Both tables are sorted by their first."""
    lengths = np.bincount(pc.index_in(rows[0], owners[0]).to_numpy(), minlength=len(owners))
    for name, columns in lists.items():
        offsets = np.append(0, lengths.cumsum()) * len(columns)
        owners = owners.append_column(name, ragged(_matrix(rows, columns).ravel(), offsets))
    return owners
