"""Retrieval tasks for the MBGR benchmarks: a log, and each user's next item per business after it."""

import argparse
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import duckdb
import numpy as np
import pandas as pd

from tiffin.examples import takeout
from tiffin.pipeline.init import init
from tiffin.workspace import Workspace

QUERY = ["user_id", "business"]
CUTS = ("thin", "short", "single", "no-text")
_IDS = dict.fromkeys(["user_id", "item_id", "business"], str)


def add_task_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("DATA") or None,
        help="A folder of events.parquet and items.csv or items.parquet. Without answers/retrieval.parquet, "
        "the last 10%% of its clicks are held out. By default a simulated city.",
    )
    parser.add_argument("--timezone", default="UTC")


@dataclass(frozen=True)
class Task:
    events: pd.DataFrame
    items: pd.DataFrame
    answers: pd.DataFrame
    """user_id, business and item_id: one row per query."""

    @classmethod
    def read(cls, folder: Path | None, scratch: Path) -> Self:
        if folder is None:
            takeout.simulate(folder := scratch / "city")
        events, items = _read(folder / "events.parquet"), _read(min(folder.glob("items.*")))
        if (answers := folder / "answers" / "retrieval.parquet").exists():
            return cls(events, items, _read(answers)[[*QUERY, "item_id"]])
        whole = cls(events, items, pd.DataFrame())
        clicks = whole.clicks.sample(frac=1, random_state=0).sort_values("timestamp", kind="stable")
        cut = clicks.timestamp.iloc[int(0.9 * len(clicks))]
        later = clicks[(clicks.timestamp >= cut) & clicks.user_id.isin(clicks.user_id[clicks.timestamp < cut])]
        return cls(events[events.timestamp < cut], items, later.drop_duplicates(QUERY)[[*QUERY, "item_id"]])

    @property
    def clicks(self) -> pd.DataFrame:
        clicks = self.events[self.events.clicked == 1] if "clicked" in self.events else self.events
        if "business" not in clicks:
            clicks = clicks.merge(self.items[["item_id", "business"]])
        return clicks[[*QUERY, "item_id", "timestamp"]].dropna()

    def cut(self, kind: str) -> Self:
        """A quarter of the events at random, their last quarter, the largest business, or items without text."""
        events, items, answers = self.events, self.items, self.answers
        if kind == "thin":
            events = events.sample(frac=0.25, random_state=0).sort_index()
        elif kind == "short":
            events = events[events.timestamp >= events.timestamp.quantile(0.75)]
        elif kind == "single":
            business = self.clicks.business.mode()[0]
            items, answers = items[items.business == business], answers[answers.business == business]
            events = events[events.item_id.isin(items.item_id)]
        else:
            items = items.drop(columns=["name", "category", "description"], errors="ignore")
        return replace(self, events=events, items=items, answers=answers)

    def workspace(self, folder: Path, timezone: str, **settings: Any) -> Workspace:
        """A new workspace, with the queries in its folder as queries.parquet."""
        folder.mkdir(parents=True)
        self.events.to_parquet(folder / "events.parquet", index=False)
        self.items.to_parquet(folder / "items.parquet", index=False)
        self.answers[QUERY].to_parquet(folder / "queries.parquet", index=False)
        return init(folder, folder / "events.parquet", folder / "items.parquet", timezone=timezone, **settings)

    @property
    def has_repeats(self) -> bool:
        return bool(self.clicks.duplicated(["user_id", "item_id"]).mean() > 0.05)

    def counted(self, personal: bool) -> pd.DataFrame:
        """The counter (own clicks at a half-life of 30 days, then everyone's), or popularity alone.

        On a log without repeats, both leave out what the user has clicked.
        """
        db = duckdb.connect()
        db.register("clicks", self.clicks)
        db.register("queries", self.answers[QUERY])
        return db.execute(
            """
            with favourites as (
                select user_id, business, item_id,
                    sum(0.5 ** (epoch((select max(timestamp) from clicks) - timestamp) / 86400 / 30)) as mine
                from clicks group by all
            ), hits as (
                select business, item_id, sum(mine) as everyone,
                    row_number() over (partition by business order by everyone desc, item_id) as place
                from favourites group by business, item_id
            ), offered as (
                select user_id, business, item_id from queries join hits using (business) where place <= 250
                union select user_id, business, item_id from favourites semi join queries using (user_id, business)
            )
            select user_id, business, item_id, row_number() over (
                partition by user_id, business order by coalesce(mine, 0) * $personal::int desc, place
            ) as rank
            from offered join hits using (business, item_id) left join favourites using (user_id, business, item_id)
            where $repeats or mine is null qualify rank <= 10
            """,
            {"personal": personal, "repeats": self.has_repeats},
        ).df()

    def figures(self, recommended: pd.DataFrame) -> dict[str, float]:
        """HR@10 and NDCG@10 over all queries, and HR@10 where the answer is new to the user."""
        ranks = self.answers.merge(recommended[recommended["rank"] <= 10], how="left")["rank"].to_numpy(float)
        owned = self.clicks[["user_id", "item_id"]].drop_duplicates()
        new = (self.answers.merge(owned, how="left", indicator=True)["_merge"] == "left_only").to_numpy()
        hit = ranks <= 10
        return {"hr10": hit.mean(), "ndcg10": np.nan_to_num(1 / np.log2(ranks + 1)).mean(), "hr10_new": hit[new].mean()}


def _read(path: Path) -> pd.DataFrame:
    table = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, dtype=_IDS)
    return table.astype({name: "string" for name in _IDS if name in table})
