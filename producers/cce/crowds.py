"""What sets the people who click in one place apart from everyone else. Only aggregates leave this module."""

from collections import defaultdict
from typing import TypeAlias

from tiffin.config.language import CceConfig
from tiffin.data import Past, quantile_sql
from tiffin.producers.text.phrases import clip

Traits: TypeAlias = dict[str, list[str]]
"""Values by kind. Both come in order of how far they stand out."""

CLEAR = 1.5
"""Standard errors by which a trait must exceed its overall share to be worth its tokens."""

SAMPLE_CLICKS = 30


class Crowds:
    """Click sequences B_s and B_a (GCRank, 4.2), summed up as traits rather than spelt out click by click."""

    def __init__(self, past: Past, config: CceConfig) -> None:
        self._db, self._config = past.db, config
        self.attributes = {f"attribute_{n}": clip(name, 24) for n, name in enumerate(past.user_attributes)}
        columns = {"spend": "amount" if "amount" in past.has else "price"} | {name: name for name in self.attributes}
        kinds = {"spend": "number"} | dict(zip(self.attributes, past.user_attributes.values(), strict=True))
        past.db.execute("""
            create or replace temp view cce_joined as from clicks left join users using (user_id)
            join (select item_id, name, category, area_id as own_area, price from items) using (item_id)""")
        columns |= {name: self._band(columns[name]) for name in columns if kinds[name] == "number"}
        past.db.execute(f"""
            create or replace temp table cce_clicks as
            select user_id, item_id, epoch_us(timestamp) as time, coalesce(area_id, own_area) as area_id,
                   daypart, day_type, coalesce(category, business) as taste, coalesce(name, category) as favourite,
                   {", ".join(f"{value} as {name}" for name, value in columns.items())}
            from cce_joined;

            create or replace temp view cce_store_clicks as {self._recent("item_id")};
            create or replace temp view cce_area_clicks as {self._recent("area_id")};
        """)

    def stores(self) -> dict[str, Traits]:
        return self._traits("cce_store_clicks", ["daypart", "day_type", *self.attributes], CLEAR)

    def areas(self) -> dict[str, Traits]:
        return self._traits("cce_area_clicks", ["daypart", "day_type", "favourite", *self.attributes], CLEAR)

    def labels(self) -> dict[str, Traits]:
        """The collective label y_a of each area, from all its clicks."""
        return self._traits("cce_area_clicks", ["taste", "spend", "daypart", *self.attributes], -float("inf"))

    def samples(self, count: int, seed: int) -> dict[str, Traits]:
        """As `areas`, from up to `count` disjoint draws of each area's clicks. Keyed by "<draw> <area>"."""
        self._db.execute(
            """
            create or replace temp table cce_sample_clicks as
            select * replace (draw || ' ' || place as place) from (
                select *, (row_number() over (
                    partition by place order by hash(user_id, item_id, time, $seed), user_id, item_id, time, daypart
                ) - 1) // $size as draw from cce_area_clicks
            ) where draw < $count
            """,
            {"seed": seed, "size": SAMPLE_CLICKS, "count": count},
        )
        return self._traits("cce_sample_clicks", ["daypart", "day_type", "favourite", *self.attributes], CLEAR)

    def close(self) -> None:
        self._db.execute("drop table cce_clicks")

    def _recent(self, place: str) -> str:
        # The window ends at the place's own last click, so that a description holds until there is news.
        return f"""
            from cce_clicks join (select {place} as place, max(time) as last from cce_clicks group by 1)
            on place = {place} and time > last - {self._config.window_days} * 86400e6
        """

    def _band(self, column: str) -> str:
        """SQL for a number's third among all clicks."""
        low, high = (f"(select quantile from ({quantile_sql('cce_joined', column, n / 3)}))" for n in (1, 2))
        return f"""
            case when {column} < {low} then 'low' when {column} > {high} then 'high'
                 when {column} is not null then 'medium' end"""

    def _traits(self, clicks: str, kinds: list[str], least: float) -> dict[str, Traits]:
        """Counts people, not clicks. Places, and personal traits, with fewer than `min_group` people are left out."""
        rows = self._db.execute(
            f"""
            with counted as (
                select place, kind, value, count(distinct person) as people
                from (select place, hash(user_id) as person, {", ".join(kinds)} from {clicks})
                     unpivot (value for kind in ({", ".join(kinds)}))
                group by all
            ), compared as (
                select *, sum(people) over (partition by place, kind) * sum(people) over (partition by kind, value)
                          / sum(people) over (partition by kind) as expected,
                       (people - expected) / sqrt(expected + 1) as excess
                from counted
            ), crowded as (
                select place from {clicks} group by place having count(distinct hash(user_id)) >= $group
            )
            select place, kind, value from compared semi join crowded using (place)
            where kind = 'favourite' or (excess >= $least and (people >= $group or kind not like 'attribute%'))
            qualify row_number() over (partition by place, kind order by excess desc, people desc, value) <= 4
            order by place, excess desc, kind, people desc, value
            """,
            {"group": self._config.min_group, "least": least},
        ).fetchall()
        traits: dict[str, Traits] = defaultdict(dict)
        for place, kind, value in rows:
            traits[place].setdefault(kind, []).append(value)
        return dict(traits)
