"""The frozen model applied to a later log."""

from functools import partial
from pathlib import Path

from tiffin.clock import to_micros
from tiffin.config.mbgr import MbgrConfig
from tiffin.data import Excerpt
from tiffin.features.job import Job
from tiffin.features.mbgr_terms import ITEMS
from tiffin.producers.device import best_device
from tiffin.producers.mbgr.catalogue import Catalogue
from tiffin.producers.mbgr.clicks import Clicks
from tiffin.producers.mbgr.item_views import catalogue_views, item_view
from tiffin.producers.mbgr.model import Encoded, Model
from tiffin.producers.mbgr.popularity import Popularity
from tiffin.producers.mbgr.user_views import UserViews
from tiffin.spread import Tables, spread

POPULARITY = "popularity"


def snapshot(job: Job) -> Tables:
    """Users shard by shard, then items and businesses from the shards' sums."""
    model = Model.load(job.folder, job.config.mbgr)
    encoded = model.encode(Catalogue.read(job.past), job)
    start, popularity = partial(_Shards, job.folder, job.config.mbgr, encoded.to("cpu")), None
    for name, table in spread(start, job.past.shards(), job.ray, gpu=True):
        if name == POPULARITY:
            part = Popularity.from_table(table)
            popularity = popularity + part if popularity else part
        else:
            yield name, table
    assert popularity
    yield from catalogue_views(model, encoded, popularity, to_micros(job.past.until))


def encode_items(job: Job, item_ids: list[str]) -> Tables:
    """The rows that `snapshot` would give for just these items, which may be new, changed or closed."""
    model, catalogue = Model.load(job.folder, job.config.mbgr), Catalogue.read(job.past, only=item_ids)
    popularity = Popularity.of(Clicks.read(job.past, catalogue), catalogue)
    yield ITEMS, item_view(model, model.encode(catalogue, job), popularity, to_micros(job.past.until))


class _Shards:
    def __init__(self, folder: Path, config: MbgrConfig, encoded: Encoded) -> None:
        self._catalogue = encoded.catalogue
        self._views = UserViews(Model.load(folder, config), encoded.to(best_device()))

    def __call__(self, shard: Excerpt) -> Tables:
        clicks = Clicks.read(shard.open(), self._catalogue)
        yield from self._views(clicks)
        yield POPULARITY, Popularity.of(clicks, self._catalogue).to_table()
