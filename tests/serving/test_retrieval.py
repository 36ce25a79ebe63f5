import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.producers.mbgr.logs import SMALL, START, towns
from tiffin import clock
from tiffin.data import Contexts
from tiffin.errors import TiffinError
from tiffin.features.mbgr_nearby import Nearby
from tiffin.features.mbgr_score import score_candidates
from tiffin.features.mbgr_terms import ITEMS, USERS, Askers, position_of
from tiffin.pipeline.fit import fit
from tiffin.pipeline.init import init
from tiffin.serving.retrieval import QUERIES_AT_ONCE, Retriever
from tiffin.stores import OnlineSource, VectorIndex
from tiffin.workspace import Workspace

CHAIN = 'chain\'s "business"'


@pytest.fixture(scope="module")
def shop(tmp_path_factory, models):
    """Towns in which s8 has closed, nobody has seen "fresh", and a chain has 500 identical branches."""
    root = tmp_path_factory.mktemp("shop")
    events, items = towns()
    branches = items.iloc[[0] * 500].assign(item_id=[f"{number:03}" for number in range(500)], business=CHAIN)
    items = pd.concat([items[items.item_id != "s8"], items.iloc[[9]].assign(item_id="fresh"), branches])
    loyal = pd.DataFrame({"user_id": "u0", "item_id": "437", "timestamp": START + pd.to_timedelta(range(45, 50), "D")})
    events = pd.concat([events, loyal]).merge(items[["item_id", "business"]], how="left").fillna({"business": "food"})
    events.to_parquet(root / "events.parquet")
    items.to_parquet(root / "items.parquet")
    files = root / "events.parquet", root / "items.parquet"
    workspace = init(root, *files, timezone="UTC", models=models, mbgr=SMALL | {"candidates": 30})
    space = fit(workspace, ["mbgr"])
    source = OnlineSource(workspace, space)
    with VectorIndex(workspace, space) as index:
        retriever, contexts = Retriever(space, source, index), Contexts(workspace)

        def ask(user_id, business, k=10, within_km=None, same_area=False, **place):
            rows = contexts.describe(pa.Table.from_pylist([{"user_id": user_id, "business": business} | place]))
            return retriever.recommend(rows, k, within_km=within_km, same_area=same_area).to_pandas()

        items = items.set_index("item_id")
        yield SimpleNamespace(
            root=root, events=events, items=items, source=source, ask=ask, retriever=retriever, contexts=contexts
        )


def test_retrieval_through_milvus_agrees_with_scoring_every_item(shop):
    ids, now = shop.items.index[shop.items.business == "food"].to_numpy(object), clock.to_micros(clock.now())
    items, agreed = shop.source.lookup(ITEMS, np.full(len(ids), now), item_id=ids), []
    for user in (f"u{number}" for number in range(24)):
        askers = Askers.look_up(shop.source, np.array([user], object), np.array(["food"], object), np.array([now]))
        exact = pd.Series(score_candidates(askers, np.zeros(len(ids), int), items).score, ids)
        found = shop.ask(user, "food")
        np.testing.assert_allclose(found.score, exact[found.item_id], atol=1e-4)
        agreed += found.item_id.isin(exact.nlargest(10).index).tolist()
    assert len(agreed) == 240 and np.mean(agreed) >= 0.99


def test_a_query_gets_the_same_items_among_many_as_alone(shop):
    users = [f"u{number % 7}" for number in range(QUERIES_AT_ONCE + 10)]
    queries = shop.contexts.describe(pa.table({"user_id": users, "business": ["food"] * len(users)}))
    found = shop.retriever.recommend(queries, 3).to_pandas().groupby("query").item_id.agg(list)
    alone = {user: shop.ask(user, "food", k=3).item_id.tolist() for user in set(users)}
    assert found.tolist() == [alone[user] for user in users]


def test_500_identical_branches_stay_500_items(shop):
    found = shop.ask("u0", CHAIN, k=1000)
    assert found.item_id.nunique() == len(found) == 500
    assert found.item_id[0] == "437"


def test_a_closed_item_is_never_returned_even_to_its_regulars(shop):
    regular = shop.events.user_id[shop.events.item_id == "s8"].mode()[0]
    assert set(shop.ask(regular, "food", k=1000).item_id) == set(shop.items.index[shop.items.business == "food"])


def test_an_item_without_clicks_is_retrieved_and_sooner_in_its_own_town(shop):
    local, distant = (shop.ask(user, "food", k=200).set_index("item_id")["rank"]["fresh"] for user in ("u1", "u5"))
    assert local < distant


def test_an_item_without_clicks_is_a_candidate_in_its_own_town_whatever_milvus_finds(shop):
    users = shop.source.lookup(USERS, np.full(2, clock.to_micros(clock.now())), user_id=np.array(["u1", "u0"], object))
    local, other = Nearby.read(Workspace(shop.root).space()).around(users, "food")
    assert "fresh" in local and "fresh" not in other and "s8" not in other


def test_an_unknown_user_gets_flagged_popular_items(shop):
    clicks = shop.events[shop.events.business == "shops"]
    popularity = (0.5 ** ((START - clicks.timestamp) / pd.Timedelta(days=30))).groupby(clicks.item_id).sum()
    found = shop.ask("stranger", "shops")
    assert found.item_id.tolist() == popularity.nlargest(10).index.tolist()
    assert found.fallback.all() and not shop.ask("u0", "shops").fallback.any()


@pytest.mark.parametrize("user", ["u0", "stranger"])
def test_a_distance_keeps_exactly_the_items_within_it(shop, user):
    food = shop.items[shop.items.business == "food"]
    distance = np.linalg.norm(position_of(food.lat.array, food.lon.array) - position_of(31.3, 121.0), axis=1)
    found = shop.ask(user, "food", k=50, within_km=0.4, lat=31.3, lon=121.0)
    assert set(found.item_id) == set(food.index[distance <= 0.4]) != set()


def test_an_area_keeps_only_its_own_items(shop):
    place = shop.items.loc["s11"]
    found = shop.ask("u0", "food", k=50, same_area=True, lat=place.lat, lon=place.lon)
    assert "s11" in set(found.item_id) and (abs(shop.items.lat[found.item_id] - place.lat) < 0.03).all()


@pytest.mark.parametrize(
    ("options", "cause"), [({"k": 0}, "k is 0"), ({"within_km": -1}, "distance"), ({"within_km": 2}, "no lat")]
)
def test_a_search_that_cannot_be_made_says_why(shop, options, cause):
    with pytest.raises(TiffinError, match=cause):
        shop.ask("u0", "food", **options)


def test_the_command_answers_in_order_without_pytorch(shop, tmp_path):
    queries = [("u7", "shops"), ("007", "food"), ("u7", "no such business"), ("u2", "food"), ("u7", "shops")]
    pd.DataFrame(queries, columns=["user_id", "business"]).to_csv(tmp_path / "queries.csv", index=False)
    script = "import sys; sys.modules['torch'] = None; from tiffin.cli import main; main()"
    options = ["--queries", tmp_path / "queries.csv", "--out", tmp_path / "out.csv", "-k", "2", "-C", shop.root]
    ran = subprocess.run(
        [sys.executable, "-c", script, "recommend", "--json", *options], capture_output=True, check=True
    )
    assert json.loads(ran.stdout).items() >= {"queries": 5, "rows": 8, "fallbacks": 1, "unanswered": 1}.items()
    out = pd.read_csv(tmp_path / "out.csv", dtype={"user_id": str})
    assert list(out.columns) == ["user_id", "business", "item_id", "rank", "score", "fallback"]
    expected = [[*query, rank] for query in queries[:2] + queries[3:] for rank in (1, 2)]
    assert out[["user_id", "business", "rank"]].to_numpy().tolist() == expected
