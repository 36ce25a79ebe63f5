"""The rows that a ranker learns from or is judged on."""

from datetime import datetime

import pyarrow as pa

from tiffin.data import CANONICAL, Log
from tiffin.workspace import Workspace


def labelled_rows(
    workspace: Workspace,
    log: Log,
    start: datetime,
    end: datetime,
    seed: int = 0,
    limit: int | None = None,
    negatives: int | None = None,
) -> pa.Table:
    """The events from `start` to just before `end` in time order, as they were known at `end`, with `repeat`.

    A log of clicks only gets sampled negatives. Above `limit` rows, about that many are sampled, evenly over time.
    """
    db = log.before(end).db
    sampled = "impressions" not in log.has
    negatives = (negatives or workspace.config.ranker.negatives) if sampled else 0
    [(events,)] = db.execute("select count(*) from events where timestamp >= $1", [start]).fetchall()
    share = 1.0 if limit is None else limit / max(events * (1 + negatives), 1)
    # A request's rows stay together, as its history is then held once. An anonymous row stands alone.
    db.execute(
        """create temp table chosen as from events where timestamp >= $start
           and hash(coalesce(user_id, item_id), timestamp, $seed) % 1000000 < $share * 1000000""",
        {"start": start, "seed": seed, "share": share},
    )
    if sampled:
        db.execute(_POOLS)
        db.execute(_WITH_NEGATIVES, {"negatives": negatives, "seed": seed})
    return db.sql(f"""
        select {", ".join(CANONICAL.names)}, coalesce(first_click < timestamp, false) as repeat
        from chosen left join (
            select user_id, item_id, min(timestamp) as first_click from clicks group by all
        ) using (user_id, item_id)
        order by timestamp, user_id, item_id, columns(*)""").to_arrow_table()


# Each item is in two pools: its area's within the business, and the whole business's, whose place is ''.
_POOLS = """
    create temp table pools as
    select *, row_number() over (partition by place, business order by since, item_id) - 1 as position
    from (
        select unnest(list_distinct(['', '@' || area_id])) as place, seen.*
        from (select business, item_id, min(timestamp) as since from events group by all) seen
        join items using (item_id))
"""

# An item's first event is left out: no negative can be that new, so it would teach that unknown items get clicks.
_WITH_NEGATIVES = """
    create or replace temp table chosen as
    with sizes as (
        select place, business, since, max(position) + 1 as size from pools group by all
    ), positives as (
        select c.*, coalesce('@' || i.area_id, '') as own_place
        from chosen c join items i using (item_id)
        join pools p on p.place = '' and p.business = c.business and p.item_id = c.item_id
        where p.since < c.timestamp
    ), pooled as (
        select p.* exclude (own_place), if(near.size > 1, own_place, '') as place,
               if(near.size > 1, near.size, anywhere.size) as size
        from positives p
        asof join sizes near on near.place = p.own_place and near.business = p.business and near.since < p.timestamp
        asof join (from sizes where place = '') anywhere
            on anywhere.business = p.business and anywhere.since < p.timestamp
    ), drawn as (
        select *, (hash(hash(user_id, item_id, timestamp), draw, $seed) % size::ubigint)::bigint as position
        from pooled, range($negatives) draws(draw)
    ), negatives as (
        select distinct d.* exclude (place, size, draw, position) replace (
            pools.item_id as item_id, false as clicked, if(converted is null, null, false) as converted,
            null::double as amount, null::double as baseline_score)
        from drawn d join pools using (place, business, position)
    )
    select * exclude (own_place) from positives
    union all by name
    select n.* from negatives n anti join chosen c
        on n.item_id = c.item_id and n.timestamp = c.timestamp and n.user_id is not distinct from c.user_id
"""
