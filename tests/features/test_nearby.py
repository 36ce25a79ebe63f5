from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from tiffin.features.mbgr_nearby import PER_PLACE, PER_QUERY, Nearby
from tiffin.features.mbgr_terms import position_of
from tiffin.stores import Found


def somewhere(random, count):
    return position_of(40.7 + random.random(count) / 10, -74 + random.random(count) / 10)


@pytest.mark.parametrize("seed", range(8))
def test_nearby_items_equal_a_plain_search_around_each_place(seed):
    random = np.random.default_rng(seed)
    count = [1, 5, 40, 900][seed % 4]
    positions = somewhere(random, count) * (random.random((count, 1)) < 0.9)
    offered = [[name for name in ("food", "shops") if random.random() < 0.7] for _ in range(count)]
    columns = {"item_id": [f"s{item}" for item in range(count)], "businesses": offered}
    nearby = Nearby(pa.table(columns | dict(zip("xyz", positions.T, strict=True))))
    places = np.zeros((4, 4, 32), np.float32)
    for user, used in enumerate([0, 1, 7, 32]):
        places[user, :3, :used], places[user, 3, :used] = somewhere(random, used).T, random.random(used) + 0.1
    users = Found({"places": places.reshape(4, -1)}, {}, np.array([3, -1, 0, 1, 2, 3]))

    eligible = [item for item in range(count) if "food" in offered[item] and positions[item].any()]
    for user, found in zip(users.index, nearby.around(users, "food"), strict=True):
        pull = Counter()
        for *place, weight in places[user].T.tolist() if user >= 0 else []:
            squared = np.square(positions.astype(float) - place).sum(axis=1)
            for item in sorted(eligible, key=squared.__getitem__)[: PER_PLACE if weight else 0]:
                pull[f"s{item}"] += weight / (0.04 + squared[item])
        assert [item for item in found if item] == [item for item, _ in pull.most_common(PER_QUERY)]
    assert not nearby.around(users, "no such business").size
