"""The frozen model applied to a later log."""

from tiffin.clock import to_micros
from tiffin.features.job import Job, Tables
from tiffin.features.mbgr_terms import ITEMS
from tiffin.producers.mbgr.catalogue import Catalogue
from tiffin.producers.mbgr.clicks import Clicks
from tiffin.producers.mbgr.model import Model
from tiffin.producers.mbgr.views import all_views, item_view


def snapshot(job: Job) -> Tables:
    model, catalogue = Model.load(job.folder, job.config.mbgr), Catalogue.read(job.past)
    clicks = Clicks.read(job.past, catalogue)
    return all_views(model, model.encode(catalogue, job), clicks, to_micros(job.past.until), clicks)


def encode_items(job: Job, item_ids: list[str]) -> Tables:
    """The rows that `snapshot` would give for just these items, which may be new, changed or closed."""
    model, catalogue = Model.load(job.folder, job.config.mbgr), Catalogue.read(job.past, only=item_ids)
    clicks = Clicks.read(job.past, catalogue)
    yield ITEMS, item_view(model, model.encode(catalogue, job), clicks, to_micros(job.past.until))
