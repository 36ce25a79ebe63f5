"""Store vectors (GCRank, Eqs. 5-6), made again only for stores whose description has changed enough to matter."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from tiffin.arrays import Floats, Ints
from tiffin.features.cce import STORES
from tiffin.features.job import Job
from tiffin.producers.cce.prompts import PREFIX, Prompts, outline
from tiffin.producers.text.language import LanguageModel
from tiffin.producers.text.projection import Projection
from tiffin.producers.text.resident import per_cutoff
from tiffin.spread import Tables
from tiffin.stores import searchable, to_matrix, view_table

OUTLINED = -(2**62)
"""The `described_until` of a store that was over the budget, and still waits for a description of its own."""


@dataclass(frozen=True)
class Encoder:
    """A space's tuned model and projection."""

    job: Job
    model: LanguageModel
    projection: Projection

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls(job, language_model(job), Projection.read(job.folder))

    def __call__(self, kind: str, texts: list[str]) -> Floats:
        return self.projection(kind, self.model.embed(PREFIX, texts, self.job.cache, self.job.ray))


def language_model(job: Job) -> LanguageModel:
    return LanguageModel.of(job.config.models.language, job.config.models.precision, job.folder)


@dataclass(frozen=True)
class Plan:
    """Every store, in the order of `item_id`, and what is to become of it."""

    item_id: pa.Array
    catalogue: Ints
    described_until: Ints
    """The time of the last click that its description knows."""
    kept: Ints
    """Its row in the previous view, or -1 if it is to be encoded."""
    texts: list[str]
    """Of the stores to encode."""


def plan_stores(job: Job, prompts: Prompts, previous: pa.Table | None) -> Plan:
    """A store is due when its catalogue text changed, or a `renewal` share of its recent clicks is new to it."""
    columns = {"item_id": pa.string(), "catalogue": pa.int64(), "described_until": pa.int64()}
    before = pa.schema(columns).empty_table() if previous is None else previous.select(list(columns))
    job.past.db.register("cce_before", before.append_column("kept", pa.array(np.arange(len(before)))))
    table = job.past.db.sql("""
        with activity as (
            select item_id, count(*) as clicks, count(*) filter (time > described_until) as news, max(time) as latest
            from cce_store_clicks left join cce_before using (item_id) group by item_id
        )
        select items.*, coalesce(kept, -1) as kept,
               coalesce(catalogue, -1) as catalogue, coalesce(described_until, 0) as described_until,
               coalesce(clicks, 0) as clicks, coalesce(news, 0) as news, coalesce(latest, 0) as latest
        from items left join activity using (item_id) left join cce_before using (item_id) order by item_id
    """).to_arrow_table()
    stores = table.to_pylist()
    catalogue = np.array([prompts.digest(store) for store in stores], np.int64)
    until, clicks, news = (table[name].to_numpy() for name in ("described_until", "clicks", "news"))

    changed = catalogue != table["catalogue"].to_numpy()
    renewed = news >= np.maximum(job.config.cce.min_group, job.config.cce.renewal * clicks)
    due = np.flatnonzero(changed | renewed | (until == OUTLINED))
    described = np.zeros(len(stores), bool)
    described[due[np.argsort(-clicks[due], kind="stable")[: job.config.cce.max_stores]]] = True
    encoded = described | changed
    return Plan(
        item_id=table["item_id"].combine_chunks(),
        catalogue=catalogue,
        described_until=np.select([described, changed], [table["latest"].to_numpy(), OUTLINED], until),
        kept=np.where(encoded, -1, table["kept"].to_numpy()),
        texts=[(prompts.store if described[row] else outline)(stores[row]) for row in np.flatnonzero(encoded)],
    )


def store_view(plan: Plan, previous: pa.Table | None, encode: Encoder) -> pa.Table:
    vectors = np.empty((len(plan.kept), encode.job.config.cce.width), np.float32)
    vectors[plan.kept < 0] = encode("store", plan.texts)
    if previous is not None:
        vectors[plan.kept >= 0] = to_matrix(previous["vector"])[plan.kept[plan.kept >= 0]]
    return _view(plan.item_id, vectors, plan.catalogue, plan.described_until)


def encode_items(job: Job, item_ids: list[str]) -> Tables:
    """These stores' rows, between snapshots. The first call for a cutoff reads the log and loads the model."""
    prompts, encode, latest = _resident(job)
    query = "from items where item_id in (select unnest(?::text[])) order by item_id"
    items = job.past.db.execute(query, [item_ids]).to_arrow_table()
    stores = items.to_pylist()
    vectors = encode("store", [prompts.store(store) for store in stores])
    catalogue = np.array([prompts.digest(store) for store in stores], np.int64)
    until = np.array([latest.get(store["item_id"], 0) for store in stores], np.int64)
    yield STORES, _view(items["item_id"], vectors, catalogue, until)


@per_cutoff
def _resident(job: Job) -> tuple[Prompts, Encoder, dict[str, int]]:
    prompts, encode = Prompts(job.past, job.config.cce), Encoder.of(job)
    encode.model.warm_up()
    return prompts, encode, dict(job.past.db.sql("select item_id, max(time) from cce_clicks group by 1").fetchall())


def _view(item_id: pa.Array, vectors: Floats, catalogue: Ints, described_until: Ints) -> pa.Table:
    table = view_table(item_id=item_id, vector=vectors, catalogue=catalogue, described_until=described_until)
    return searchable(table, {"vector": "COSINE"})
