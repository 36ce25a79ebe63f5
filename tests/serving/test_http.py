import json
from dataclasses import astuple
from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st

from tests.live import query
from tiffin.data import Contexts, open_log
from tiffin.errors import TiffinError
from tiffin.features.batch import Batch
from tiffin.pipeline.score import score
from tiffin.pipeline.serve import TOKEN_VARIABLE, serve
from tiffin.serving.http import MAX_BODY_BYTES, make_app
from tiffin.serving.requests import RankRequest


@pytest.fixture(scope="module")
def workspace(released):
    return released


@pytest.fixture(scope="module")
def client(service):
    with TestClient(make_app(service)) as client:
        yield client


def rank(client, request):
    reply = client.post("/v1/rank", json=request)
    assert reply.status_code == 200, reply.text
    return reply.json()


def test_http_python_and_the_score_command_agree(released, service, client, asked, tmp_path):
    past = (open_log(released).end - timedelta(days=4)).replace(tzinfo=None).isoformat()
    requests = [
        asked,
        asked | {"timestamp": past, "weather": "Heavy_Rain"},
        asked | {"user_id": "stranger", "area_id": None, "lat": 31.2, "lon": 121.4, "item_ids": ["unlisted", "00003"]},
    ]
    pd.DataFrame(requests).rename(columns={"item_ids": "item_id"}).explode("item_id").to_csv(
        tmp_path / "requests.csv", index=False
    )
    score(released, tmp_path / "requests.csv", tmp_path / "scores.csv")
    replies = [rank(client, request) for request in requests]
    assert replies == [service.rank(request) for request in requests]
    served = pd.concat(pd.DataFrame(reply["items"]).sort_values("index") for reply in replies)
    outputs = ["ctr", "cvr", "ctcvr"]
    np.testing.assert_allclose(served[outputs], pd.read_csv(tmp_path / "scores.csv")[outputs], atol=1e-5)


def test_a_reply_names_its_release_its_age_and_each_fallback(released, client, asked):
    known = rank(client, asked)
    assert (known["release"], known["simulated"]) == (released.live().name, True)
    assert known["snapshot_age_seconds"] == 3600
    assert set(known["fallbacks"]) <= {"coarser_context"}
    assert not any(item["fallbacks"] for item in known["items"])

    strange = rank(client, {"user_id": "stranger", "item_ids": ["unlisted"], "weather": "frogs", "wether": "rain"})
    assert {"mbgr_user_missing", "coarser_context", "stale_snapshot"} <= set(strange["fallbacks"])
    assert "cce_store_missing" in strange["items"][0]["fallbacks"]
    assert strange["ignored"] == ["wether"]
    assert "no_snapshot" in rank(client, asked | {"timestamp": "2001-01-01T00:00:00"})["fallbacks"]

    metrics = client.get("/metrics").text
    for sample in ("seconds_bucket", 'fallbacks_total{fallback="no_snapshot"}', "uncovered_total{", "contexts_total{"):
        assert f"tiffin_serve_{sample}" in metrics


def test_items_come_best_first_and_bids_order_them_by_ecpm(client, asked):
    items = rank(client, asked)["items"]
    assert [item["ctr"] for item in items] == sorted((item["ctr"] for item in items), reverse=True)
    bids = [1000.0 if index == items[-1]["index"] else 1.0 for index in range(5)]
    winner = rank(client, asked | {"bids": bids})["items"][0]
    assert winner["item_id"] == items[-1]["item_id"]
    assert winner["ecpm"] == pytest.approx(1e6 * winner["ctr"])


def test_a_score_does_not_depend_on_the_other_candidates_up_to_the_limit(client, asked):
    alone = rank(client, asked | {"item_ids": asked["item_ids"][:1]})["items"][0]
    crowd = rank(client, asked | {"item_ids": asked["item_ids"] * 200})["items"]
    assert [item["ctr"] for item in crowd if item["item_id"] == alone["item_id"]] == pytest.approx(
        [alone["ctr"]] * 200, abs=1e-6
    )


ids = (
    st.text(st.characters(codec="utf-8", exclude_characters="\x00\x1f"), min_size=1, max_size=40)
    | st.sampled_from(["007", "7", " 7", "null", "' or 1=1 --", "寿司🍣"])
    | st.integers(-(2**70), 2**70)
)


@given(ids, st.lists(ids, max_size=12), ids)
def test_any_ids_come_back_as_the_same_text_and_duplicates_keep_their_count(client, user_id, item_ids, word):
    request = {"user_id": user_id, "request_id": word, "area_id": word, "weather": word, "business": word}
    reply = rank(client, request | {"item_ids": item_ids * 2})
    items = sorted(reply["items"], key=lambda item: item["index"])
    assert [item["item_id"] for item in items] == list(map(str, item_ids * 2))
    assert reply["request_id"] == str(word)
    assert all(0 < item["ctr"] < 1 for item in items)


@pytest.mark.parametrize(
    "fields",
    [{}, {"lat": 31.2, "lon": 121.4, "weather": "Heavy_Rain"}, {"area_id": "A000", "business": "b", "temperature": 3}],
)
def test_a_request_makes_the_batch_that_its_rows_would(city, fields):
    contexts, item_ids = Contexts(city), ["00003", "unlisted", "00003", "00017"]
    fields = fields | {"user_id": "u", "timestamp": open_log(city).last - timedelta(microseconds=7)}
    batch = RankRequest.read(fields | {"item_ids": item_ids}, {}).batch(contexts)
    expected = Batch.of(contexts.describe(pa.Table.from_pylist([fields | {"item_id": id_} for id_ in item_ids])))
    np.testing.assert_equal(astuple(batch), astuple(expected))


def test_a_request_may_use_the_names_of_the_users_own_columns():
    request = RankRequest.read({"uid": 7, "item_ids": ["a"], "lat": ""}, {"user_id": "uid", "item_id": "poi"})
    assert (request.user_id, request.lat) == ("7", None)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "not JSON"),
        (b"[]", 400, "object"),
        (b'{"user_id": "\\ud800", "item_ids": []}', 400, "not JSON"),
        (b"[" * 100_000, 400, "not JSON"),
        (b" " * (MAX_BODY_BYTES + 1), 413, "limit"),
        ({"item_ids": None}, 422, "item_ids"),
        ({"item_ids": ["a"] * 1001}, 422, "1000"),
        ({"item_ids": ["a", 7.0]}, 422, "item_ids.1: must be text or a whole number"),
        ({"user_id": "u" * 300}, 422, "256 bytes"),
        ({"bids": [1.0]}, 422, "1 values for 5"),
        ({"bids": [float("nan")] * 5}, 422, "bids.0"),
        ({"timestamp": "yesterday"}, 422, "timestamp"),
        ({"timestamp": "9999-12-31T23:59:59"}, 422, "timestamp"),
        ({"lat": 135, "lon": 35}, 422, "lat"),
        ({"release": "../live"}, 404, "No release"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_request_gets_a_4xx_with_its_cause(client, asked, body, status, cause):
    reply = client.post("/v1/rank", content=body if isinstance(body, bytes) else json.dumps(asked | body))
    assert reply.status_code == status
    assert cause in reply.json()["detail"]


def test_recommendations_are_of_the_business_and_flag_a_stranger(released, client, asked):
    offered = {row["item_id"] for row in query(released, "from offers where business = 'takeout'")}
    for user_id, popular in ((asked["user_id"], False), ("stranger", True)):
        reply = client.post("/v1/recommend", json={"user_id": user_id, "business": "takeout", "k": 3}).json()
        assert [item["rank"] for item in reply["items"] if item["item_id"] in offered] == [1, 2, 3]
        assert ("popular_items" in reply["fallbacks"]) == popular
    nowhere = client.post("/v1/recommend", json={"user_id": "stranger", "business": 'a" or "1'}).json()
    assert (nowhere["items"], nowhere["fallbacks"][0]) == ([], "no_items")


def test_with_a_token_only_health_is_open(service, asked):
    guarded = TestClient(make_app(service, "sesame"))
    assert guarded.get("/healthz").json()["status"] == "ok"
    assert guarded.get("/metrics").status_code == 401
    for offered, status in (("", 401), ("Bearer sesam", 401), ("Basic sesame", 401), ("Bearer sesame", 200)):
        assert guarded.post("/v1/rank", json=asked, headers={"Authorization": offered}).status_code == status


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_any_address_but_loopback_is_refused_without_a_token(city, monkeypatch, host):
    # This workspace has nothing to serve, so nothing would be bound even if the rule were broken.
    monkeypatch.setenv(TOKEN_VARIABLE, " ")
    with pytest.raises(TiffinError, match=TOKEN_VARIABLE):
        serve(city, host)
