"""DCE's views as ranker inputs."""

import numpy as np

from tiffin.arrays import Floats, Ints
from tiffin.features.batch import Batch, Features
from tiffin.features.dce_contexts import ITEMS, LEVELS, resolve
from tiffin.features.owners import per_candidate
from tiffin.stores import Source

_LEVEL_FLAGS = np.eye(len(LEVELS) + 1, dtype=np.float32)


def dce_features(batch: Batch, source: Source) -> Features:
    """The context's vector e_d and its level, and what its entries say of the candidate's category and merchant."""
    resolved = resolve(batch.requests, source)
    items = source.lookup(ITEMS, batch.timestamp, item_id=batch.item_id)
    known = ~items.missing
    slot, merchant = items.take("slot"), items.take("merchant")

    flags = _LEVEL_FLAGS[resolved.level]
    best = resolved.rows[np.arange(len(flags)), resolved.level % len(LEVELS)]
    entry = resolved.found.at(best)
    vectors = entry.take("vector")

    rows = per_candidate(resolved.rows, batch.request)
    exact, area, conditions, daypart, _ = _lifts(resolved.found.columns["lifts"], rows, slot).T * known
    has_exact, has_area, has_conditions = (rows[:, :3] >= 0).T
    # Log lifts add, so two coarser entries together stand in for a missing exact one.
    local, passing = (area - daypart) * has_area, (conditions - daypart) * has_conditions
    lift = np.where(has_exact, exact, daypart + local + passing)
    listed = per_candidate(entry.take("merchants"), batch.request) == merchant[:, None]
    share = np.vecdot(listed, per_candidate(entry.take("merchant_shares"), batch.request))
    return Features(
        request={"dce_context": vectors, "dce_context_level": flags[:, :-1], "dce_context_missing": flags[:, -1]},
        candidate={
            "dce_category_lift": np.array([lift, local, passing]).T,
            "dce_category_share": np.sqrt(np.minimum(items.take("share") * np.exp(lift), 1)),
            "dce_category_cosine": np.vecdot(per_candidate(vectors, batch.request), items.take("vector")),
            "dce_merchant_share": np.sqrt(share) * known,
            "dce_item_missing": items.missing.astype(np.float32),
        },
    )


def _lifts(lifts: Floats, rows: Ints, slot: Ints) -> Floats:
    """(entries, categories), (candidates or 1, levels), (candidates,) -> (candidates, levels); 0 without an entry"""
    if not len(lifts):
        return np.zeros((len(slot), len(LEVELS)), np.float32)
    return lifts[rows, slot[:, None]] * (rows >= 0)
