"""Small logs with a structure to find, and jobs on them."""

import numpy as np
import pandas as pd
import pyarrow as pa

from tests.views import joined
from tiffin.data import Contexts, ingest
from tiffin.features.batch import Batch
from tiffin.features.job import Job
from tiffin.features.mbgr import mbgr_features
from tiffin.producers import mbgr
from tiffin.producers.mbgr.clicks import Clicks
from tiffin.stores import MemorySource
from tiffin.workspace import Workspace

SMALL = {"epochs": 2, "width": 16, "layers": 1, "experts": 2, "length": 8, "batch_events": 256, "codebook_size": 16}
START = pd.Timestamp("2025-03-01", tz="UTC")
DISHES = ["noodles", "pizza", "sushi", "flowers", "pharmacy"]


def towns(users=120, stores=240, clicks=16, repeats=0.4):
    """Each user keeps to one of eight towns, 11 km apart, and goes back to earlier stores at the given rate."""
    random = np.random.default_rng(0)
    number = np.arange(stores)
    items = pd.DataFrame(
        {
            "item_id": [f"s{store}" for store in number],
            "business": np.where(number // 8 % 3, "food", "shops"),
            "category": random.choice(DISHES, stores),
            "lat": 31 + number % 8 * 0.1 + random.normal(0, 0.003, stores),
            "lon": 121 + random.normal(0, 0.003, stores),
        }
    )
    rows = []
    for user in range(users):
        unseen, seen = list(random.permutation(number[user % 8 :: 8])), []
        for day in np.sort(random.uniform(0, 60, clicks)):
            seen.append(random.choice(seen) if seen and random.random() < repeats else unseen.pop())
            rows.append((f"u{user}", f"s{seen[-1]}", START + pd.Timedelta(seconds=int(day * 86400))))
    return pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]), items


def random_clicks(seed, count=80, users=4, items=12, businesses=3):
    """Few distinct times, so that baskets are common."""
    random = np.random.default_rng(seed)
    user, time = np.arange(count) % users, random.integers(0, 12, count) * 3_600_000_000
    order = np.lexsort((time, user))
    names = np.array([f"u{number}" for number in range(users)], object)
    return Clicks(
        names, user[order], random.integers(0, items, count), random.integers(0, businesses, count), time[order]
    )


def job_on(workspace, folder=None, until=None):
    log, folder = ingest(workspace), folder or workspace.root / "mbgr"
    folder.mkdir(exist_ok=True)
    return Job(log.before(until or log.end), workspace.config, folder, workspace.cache, seed=0)


def views_of(job):
    return joined(mbgr.snapshot(job))


def features_of(job, views, **columns):
    rows = Contexts(Workspace(job.cache.parent.parent)).describe(pa.table(columns))
    batch = Batch.of(rows)
    features = mbgr_features(batch, MemorySource(views, job.past.until))
    return features.candidate | {name: values[batch.request] for name, values in features.request.items()}


def rows_by(table, key):
    return {row[key]: row for row in table.to_pylist()}
