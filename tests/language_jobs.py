"""Running CCE and DCE without publishing."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tiffin.config import Config
from tiffin.data import ingest
from tiffin.features.batch import Batch
from tiffin.features.job import Job


def job_for(workspace, models, folder, until=None, **settings):
    log = ingest(workspace)
    config = Config.model_validate(workspace.config.model_dump(exclude_unset=True) | {"models": models} | settings)
    return Job(log.before(until or log.end), config, folder / "family", folder / "cache", seed=0)


def fitted_views(producer, job):
    return producer.fit(job), dict(producer.snapshot(job))


def later(job, workspace, views, until=None, language=True):
    log = ingest(workspace)
    return replace(job, past=log.before(until or log.end), previous=views.get, language=language)


def share_of(workspace, share):
    """The time that far through the log."""
    log = ingest(workspace)
    return log.first + (log.last - log.first) * share


def events_since(workspace, since):
    log = ingest(workspace)
    rows = log.before(log.end).db.execute("from events where timestamp >= ?", [since]).to_arrow_table()
    return rows, Batch.of(rows)


def by_key(table, column="vector"):
    return dict(zip(table[0].to_pylist(), np.array(table[column].to_pylist()), strict=True))


def city_tables(city):
    data = city.root / "data"
    text = {name: pd.read_csv(data / f"{name}.csv", dtype={"item_id": str}) for name in ("items", "users", "weather")}
    return {"events": pd.read_parquet(data / "events.parquet"), "timezone": city.config.timezone} | text


def scrambled_after(events, cutoff):
    """Other users, items, areas and outcomes from `cutoff` on."""
    events, rng = events.copy(), np.random.default_rng(0)
    late = events.timestamp >= cutoff
    for columns in (["user_id"], ["item_id", "business"], ["area_id"], ["clicked", "converted", "amount"]):
        order = rng.permutation(late.sum())
        for column in columns:
            events.loc[late, column] = events.loc[late, column].to_numpy()[order]
    return events


def bare_logs():
    """Logs with next to nothing in them, as (events, items)."""
    times = pd.date_range("2025-01-01", periods=6, freq="7h")
    events = pd.DataFrame({"user_id": list("uuvvww"), "item_id": list("ababcz"), "timestamp": times})
    items = pd.DataFrame({"item_id": list("abc")})
    return {
        "only IDs": (events, items),
        "one event": (events[:1], items[:1]),
        "one click, and late": (events.assign(clicked=[0, 0, 0, 0, 0, 1]), items),
        "one area": (
            events.assign(area_id='it\'s "here"'),
            items.assign(category=["", "寿司", None], price=[0, 1, None]),
        ),
    }
