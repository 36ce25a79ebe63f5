"""Joining clicks to impressions, and orders to clicks."""

import duckdb

from tiffin.data.columns import KEYS, REQUEST

CONTEXT = ", ".join(KEYS + REQUEST)


def attribute(db: duckdb.DuckDBPyConnection, logged: str, window_micros: int, has_orders: bool) -> None:
    """Make the view `events` from a query of rows with a unique `id`, whose `kind` is impression, click or order.

    No click or order is lost: one with nothing to join becomes an event of its own. Whether a row exists, and what
    it is joined to, depends on earlier rows only. `clicked_at` and `settled_at` say when its labels became known.
    """
    window = f"to_microseconds({window_micros})"
    db.execute(f"create view logged as {logged}")

    # An order that follows no click stands for one.
    orders, clicks = "from logged where kind = 'order'", "from logged where kind = 'click' or clicked"
    db.execute(f"""
        create table taps as
        from logged where kind = 'click'
        union all from logged where id in (select id from ({_join(orders, clicks, window)}) where target is null);

        create table tapped as {_join("from taps", "from logged where kind = 'impression'", window)};

        create view shown as
        select id, {CONTEXT}, shared_by, clicked, if(clicked, timestamp, first_tap) as clicked_at
        from logged
        left join (select coalesce(target, id) as id, min(happened) as first_tap from tapped group by all) using (id)
        where kind = 'impression' or first_tap is not null;
    """)

    db.execute(f"""
        create table opened as select * replace (clicked_at as timestamp) from shown where clicked_at is not null;

        create table bought as {_join(orders, "from opened", window)};

        create view events as
        select {CONTEXT}, clicked_at is not null as clicked, sales.amount, clicked_at,
               case when {has_orders} then sales.id is not null end as converted,
               case when {has_orders} then clicked_at + {window} end as settled_at
        from (from shown
              union all
              select id, {CONTEXT}, shared_by, clicked, timestamp
              from logged where id in (select id from bought where target is null))
        left join (select coalesce(target, id) as id, sum(amount::decimal(38, 9))::double as amount
                   from bought join logged using (id) group by all) as sales using (id);
    """)


def _join(later: str, earlier: str, window: str) -> str:
    """Each later row's `id`, time and `target`: the last earlier row of its request, else its user's, in the window."""

    def latest(key: str) -> str:
        columns = f"timestamp, {key} as key, item_id, shared_by"
        # Few impressions are ever clicked, and the semi join spares the sort all the rest.
        near = f"from ({earlier}) where hash({key}, item_id) in (select hash({key}, item_id) from ({later}))"
        # Among rows of one instant the choice goes by their values, not by their order in the file.
        chosen = f"arg_min(id, (hash({CONTEXT}, clicked), id))"
        return f"""
            select a.id, b.id as target
            from (select id, {columns} from ({later})) as a
            asof join (select {chosen} as id, {columns} from ({near}) group by all) as b
            on a.key = b.key and a.item_id = b.item_id and a.shared_by = b.shared_by and a.timestamp >= b.timestamp
            where a.timestamp <= b.timestamp + {window}"""

    return f"""
        select id, timestamp as happened, coalesce(by_request.target, by_user.target) as target from ({later})
        left join ({latest("request_id || chr(31) || coalesce(user_id, '')")}) as by_request using (id)
        left join ({latest("user_id")}) as by_user using (id)"""
