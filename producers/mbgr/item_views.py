"""MBGR's views of items and businesses."""

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse

from tiffin.arrays import Floats
from tiffin.features.mbgr_terms import BUSINESSES, ITEMS, trend_terms
from tiffin.producers.mbgr.catalogue import Catalogue
from tiffin.producers.mbgr.groups import offsets_of, rank_within, steady
from tiffin.producers.mbgr.model import Encoded, Model
from tiffin.producers.mbgr.popularity import Popularity
from tiffin.spread import Tables
from tiffin.stores import Ragged, searchable, to_matrix, view_table

POPULAR_ITEMS = 50


def catalogue_views(model: Model, encoded: Encoded, popularity: Popularity, until: int) -> Tables:
    table = item_view(model, encoded, popularity, until)
    yield ITEMS, table
    yield BUSINESSES, _business_view(model, encoded.catalogue, popularity, to_matrix(table["vector"]))


@torch.no_grad()
def item_view(model: Model, encoded: Encoded, popularity: Popularity, until: int) -> pa.Table:
    """A closed item keeps its features, since old rows still name it, but is on offer in no business."""
    network, catalogue, items, count = model.network, encoded.catalogue, encoded.items, len(encoded.catalogue)
    bid = network.encode(network.embed(items), model.business_numbers(catalogue.business))
    clicked = popularity.by(catalogue.offer_item[popularity.offer], count)
    # Coarse, so that the passing of time alone rewrites few rows. Scores use the exact trend.
    searched = (2 * trend_terms(clicked.trend, until - clicked.last)).round() / 2, clicked.activity
    on_offer = catalogue.offer_open
    table = view_table(
        item_id=catalogue.item_id,
        semantic_id=Ragged(items.codes.cpu().numpy().ravel(), np.arange(count + 1) * items.codes.shape[1]),
        bid=steady(bid.cpu().numpy()),
        vector=np.hstack([network.item_vectors(items).cpu().numpy(), encoded.meaning, *searched], dtype=np.float32),
        businesses=Ragged(
            catalogue.businesses[catalogue.offer_business[on_offer]], offsets_of(catalogue.offer_item[on_offer], count)
        ),
        area=catalogue.area,
        **dict(zip("xyz", catalogue.position.T, strict=True)),
        item_key=catalogue.item_key,
        **{f"{group}_key": keys for group, keys in catalogue.group_keys.items()},
        last_click=clicked.last,
        trend=clicked.trend,
    )
    return searchable(table, {"vector": "IP", "bid": "COSINE"}, filters=["businesses", "area", "x", "y", "z"])


def _business_view(model: Model, catalogue: Catalogue, popularity: Popularity, item_vectors: Floats) -> pa.Table:
    count, item, business = len(catalogue.businesses), catalogue.offer_item, catalogue.offer_business
    offer = popularity.offer
    whole = popularity.by(business[offer], count)
    recent = np.bincount(offer, popularity.decayed_to(whole.last[business[offer]])[:, -1], len(item))
    rank = rank_within(business, (recent + 1e-9) * catalogue.offer_open)
    popular = np.flatnonzero((rank < POPULAR_ITEMS) & catalogue.offer_open)
    popular = popular[np.lexsort((rank[popular], business[popular]))]

    weight = np.bincount(offer, popularity.discoveries, len(item)) + 1e-3
    shares = sparse.csr_array(
        (weight / np.bincount(business, weight)[business], (business, item)), (count, len(catalogue))
    )
    clicked, discovered = whole.activity.T
    return view_table(
        business=catalogue.businesses,
        centre=shares @ item_vectors[:, : model.network.config.width + 1],
        activity=np.column_stack([np.log1p(np.bincount(business)), clicked - discovered]),
        popular_id=Ragged(catalogue.item_id[item[popular]], offsets_of(business[popular], count)),
        mix=np.tile(model.mix.pack(), (count, 1)),
        search=np.tile(model.search, (count, 1)),
    )
