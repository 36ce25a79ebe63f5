"""The views that need no language model: users (GCRank, Eq. 7), and the tastes of users and areas."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from tiffin.arrays import Floats
from tiffin.data import EVERYONE, Excerpt, Past
from tiffin.features.cce import USERS
from tiffin.features.job import Job
from tiffin.producers.cce.taste import Choices, Taste
from tiffin.spread import Tables, spread
from tiffin.stores import searchable, to_matrix, view_table


def clickers(past: Past, users: str = EVERYONE) -> pa.Array:
    query = f"select distinct user_id from clicks where {users} order by user_id"
    return past.db.sql(query).to_arrow_table()[0].combine_chunks()


def area_view(job: Job, area_id: pa.Array, vectors: Floats, stores: pa.Table) -> pa.Table:
    choices = Choices.of(job.past, "area_id", area_id, stores["item_id"])
    taste = Taste.read(job.folder, "area_id")(choices, to_matrix(stores["vector"]))
    return searchable(view_table(area_id=area_id, vector=vectors, taste=taste), {"vector": "COSINE"})


def user_view(job: Job, stores: pa.Table, areas: pa.Table | None) -> Tables:
    """Users who clicked a store that has a vector, shard by shard."""
    vectors, beta = to_matrix(stores["vector"]), job.config.cce.beta
    around = vectors if areas is None else _surroundings(job.past, stores, areas)
    taste = Taste.read(job.folder, "user_id")
    start = partial(_Shards, stores["item_id"], vectors, beta * vectors + (1 - beta) * around, taste)
    return spread(start, job.past.shards(), job.ray)


@dataclass(frozen=True)
class _Shards:
    item_id: pa.Array
    vectors: Floats
    placed: Floats
    """Eq. 7's term for each store."""
    taste: Taste

    def __call__(self, shard: Excerpt) -> Tables:
        past = shard.open()
        user_id = clickers(past)
        choices = Choices.of(past, "user_id", user_id, self.item_id)
        visited = choices.clicked.sum(1)
        table = view_table(
            user_id=user_id,
            vector=choices.clicked @ self.placed / np.maximum(visited, 1)[:, None],
            taste=self.taste(choices, self.vectors),
        )
        yield USERS, searchable(table.filter(visited > 0), {"vector": "COSINE"})


def _surroundings(past: Past, stores: pa.Table, areas: pa.Table) -> Floats:
    """e_A(s) for each store: of its own area, else of where it was first clicked, else the store's own vector."""
    for name, ids in (("cce_stores", stores["item_id"]), ("cce_areas", areas["area_id"])):
        past.db.register(name, pa.table({"id": ids, "place": np.arange(len(ids))}))
    area = past.db.sql("""
        with first as (
            select item_id, arg_min(area_id, (timestamp, area_id)) as area_id
            from clicks where area_id is not null group by item_id
        )
        select coalesce(a.place, -1) as area
        from cce_stores s left join items on items.item_id = s.id left join first on first.item_id = s.id
             left join cce_areas a on a.id = coalesce(items.area_id, first.area_id)
        order by s.place
    """).fetchnumpy()["area"]
    return np.where(area[:, None] < 0, to_matrix(stores["vector"]), to_matrix(areas["vector"])[area])
