"""MBGR's four views, from a frozen model and the clicks before a cutoff."""

import numpy as np
import pyarrow as pa
import torch
from scipy import sparse

from tiffin.arrays import Floats, Ints
from tiffin.clock import DAY
from tiffin.features.job import Tables
from tiffin.features.mbgr_terms import (
    BUSINESSES,
    ITEMS,
    POPULAR_HALF_LIVES,
    USER_BUSINESSES,
    USERS,
    soft_log,
    trend_terms,
)
from tiffin.producers.mbgr.catalogue import Catalogue, numbers_in
from tiffin.producers.mbgr.clicks import Clicks, equal_length_batches
from tiffin.producers.mbgr.groups import largest, offsets_of, rank_within
from tiffin.producers.mbgr.histories import Histories
from tiffin.producers.mbgr.model import Encoded, Model
from tiffin.producers.mbgr.network import ANY_BUSINESS, Items, Network
from tiffin.stores import Ragged, searchable, to_matrix, view_table

POPULAR_ITEMS = 50
USERS_AT_ONCE = 2048
ROWS_AT_ONCE = 4096


def all_views(model: Model, encoded: Encoded, clicks: Clicks, until: int, readers: Clicks) -> Tables:
    """Items and businesses from `clicks`; rows for the users of `readers`, in pieces of bounded size."""
    table = item_view(model, encoded, clicks, until)
    yield ITEMS, table
    yield BUSINESSES, _business_view(model, encoded.catalogue, clicks, to_matrix(table["vector"]))
    for start in range(0, max(len(readers.user_id), 1), USERS_AT_ONCE):
        piece = slice(*readers.user.searchsorted([start, start + USERS_AT_ONCE]))
        yield from _user_views(model, encoded, readers.where(piece))


@torch.no_grad()
def item_view(model: Model, encoded: Encoded, clicks: Clicks, until: int) -> pa.Table:
    """A closed item keeps its features, since old rows still name it, but is on offer in no business."""
    network, catalogue, items, count = model.network, encoded.catalogue, encoded.items, len(encoded.catalogue)
    bid = network.encode(network.embed(items), model.business_numbers(catalogue.business))
    last_click = largest(clicks.item, clicks.time, count)
    age = (last_click[clicks.item] - clicks.time) / DAY
    totals = [np.bincount(item, minlength=count) for item in (clicks.item, clicks.item[clicks.is_discovery])]
    trend = np.column_stack([np.bincount(clicks.item, np.exp2(-age / days), count) for days in POPULAR_HALF_LIVES])
    # Coarse, so that the passing of time alone rewrites few rows. Scores use the exact trend.
    searched = (2 * trend_terms(trend, until - last_click)).round() / 2, np.log1p(np.column_stack(totals))
    on_offer = catalogue.offer_open
    table = view_table(
        item_id=catalogue.item_id,
        semantic_id=Ragged(items.codes.cpu().numpy().ravel(), np.arange(count + 1) * items.codes.shape[1]),
        bid=_steady(bid),
        vector=np.hstack([network.item_vectors(items).cpu().numpy(), encoded.meaning, *searched], dtype=np.float32),
        businesses=Ragged(
            catalogue.businesses[catalogue.offer_business[on_offer]], offsets_of(catalogue.offer_item[on_offer], count)
        ),
        area=catalogue.area,
        **dict(zip("xyz", catalogue.position.T, strict=True)),
        item_key=catalogue.item_key,
        **{f"{group}_key": keys for group, keys in catalogue.group_keys.items()},
        last_click=last_click,
        trend=trend,
    )
    return searchable(table, {"vector": "IP", "bid": "COSINE"}, filters=["businesses", "area", "x", "y", "z"])


@torch.no_grad()
def user_states(network: Network, items: Items, clicks: Clicks, business: torch.Tensor) -> torch.Tensor:
    """(users, width): the backbone's state after each user's last click. `business` maps to the network's numbers."""
    ends = clicks.offsets[1:]
    starts = np.maximum(ends - network.config.length, clicks.offsets[:-1])
    states = network.tokens.new_zeros(len(ends), network.config.width)
    for windows in equal_length_batches(starts, ends, ROWS_AT_ONCE):
        item, asked, time, user = (
            torch.from_numpy(column[windows]).to(states.device)
            for column in (clicks.item, clicks.business, clicks.time, clicks.user)
        )
        states[user[:, -1]] = network.read(network.encode(network.embed(items.at(item)), business[asked]), time)[:, -1]
    return states


def _user_views(model: Model, encoded: Encoded, clicks: Clicks) -> Tables:
    catalogue = encoded.catalogue
    users, businesses = len(clicks.user_id), len(catalogue.businesses)
    numbers = model.business_numbers(catalogue.businesses)
    states = user_states(model.network, encoded.items, clicks, numbers)
    histories = Histories.of(clicks, catalogue)
    yield (
        USERS,
        view_table(
            user_id=clicks.user_id,
            vector=_user_vectors(model, states, np.arange(users), numbers.new_full((users,), ANY_BUSINESS)),
            activity=_activity(clicks, clicks.user, users),
            **histories.repeats(catalogue),
            **histories.groups(catalogue),
            **({"taste": histories.tastes(encoded.meaning)} if model.tokenizer.has_text else {}),
            **({"places": histories.places(catalogue)} if model.tokenizer.has_coordinates else {}),
        ),
    )

    clicked = clicks.user * businesses + clicks.business
    for_everyone = np.flatnonzero(numbers_in(model.businesses[model.for_everyone], catalogue.businesses) >= 0)
    pairs = np.union1d(clicked, np.arange(users)[:, None] * businesses + for_everyone)
    user, business = np.divmod(pairs, businesses)
    pair = pairs.searchsorted(clicked)
    recent = np.bincount(pair, np.exp2((clicks.time - clicks.last_time[clicks.user]) / (30 * DAY)), len(pairs))
    yield (
        USER_BUSINESSES,
        view_table(
            user_id=clicks.user_id[user],
            business=catalogue.businesses[business],
            vector=_user_vectors(model, states, user, numbers[business]),
            activity=np.column_stack([_activity(clicks, pair, len(pairs)), soft_log(recent)]),
            **histories.neighbourhoods(model, catalogue, pairs),
        ),
    )


def _business_view(model: Model, catalogue: Catalogue, clicks: Clicks, item_vectors: Floats) -> pa.Table:
    count, item, business = len(catalogue.businesses), catalogue.offer_item, catalogue.offer_business
    offer = catalogue.offers_of(clicks.item, clicks.business)
    age = (largest(clicks.business, clicks.time, count)[clicks.business] - clicks.time) / DAY
    recent = np.bincount(offer, np.exp2(-age / POPULAR_HALF_LIVES[-1]), len(item))
    rank = rank_within(business, (recent + 1e-9) * catalogue.offer_open)
    popular = np.flatnonzero((rank < POPULAR_ITEMS) & catalogue.offer_open)
    popular = popular[np.lexsort((rank[popular], business[popular]))]

    weight = np.bincount(offer, clicks.is_discovery, len(item)) + 1e-3
    shares = sparse.csr_array(
        (weight / np.bincount(business, weight)[business], (business, item)), (count, len(catalogue))
    )
    clicked, discovered = _activity(clicks, clicks.business, count).T
    return view_table(
        business=catalogue.businesses,
        centre=shares @ item_vectors[:, : model.network.config.width + 1],
        activity=np.column_stack([np.log1p(np.bincount(business)), clicked - discovered]),
        popular_id=Ragged(catalogue.item_id[item[popular]], offsets_of(business[popular], count)),
        mix=np.tile(model.mix.pack(), (count, 1)),
        search=np.tile(model.search, (count, 1)),
    )


def _activity(clicks: Clicks, group: Ints, groups: int) -> Floats:
    """(groups, 2): logs of the number of clicks and of first clicks."""
    return np.log1p(np.column_stack([np.bincount(group, flags, groups) for flags in (None, clicks.is_discovery)]))


@torch.no_grad()
def _user_vectors(model: Model, states: torch.Tensor, user: Ints, business: torch.Tensor) -> Floats:
    pieces = zip(model.tensor(user).split(ROWS_AT_ONCE), business.split(ROWS_AT_ONCE), strict=True)
    return _steady(torch.cat([model.network.predict(states[rows], asked) for rows, asked in pieces]))


def _steady(vectors: torch.Tensor) -> Floats:
    """Rounded: a matrix product's last bits vary with the batch, and would make a refresh rewrite every row."""
    return (vectors * 256).round().div(256).cpu().numpy()
