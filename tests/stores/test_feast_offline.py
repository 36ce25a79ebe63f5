from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from feast import FeatureService
from feast.types import Array, Float32, Int64, String

from tests.stores.builders import day
from tests.stores.repos import STOCK, TIFFIN, add_view, feature_store


def add_views(store, folder, seed):
    rng, rows = np.random.default_rng(seed), 120
    table = pa.table(
        {
            "shop": rng.choice(["a", "b", "007", "7"], rows),
            "city": rng.integers(3, size=rows),
            "at": [day(int(number)) for number in rng.integers(1, 20, rows)],
            "made": [day(int(number)) for number in rng.permutation(rows)],
            "count": pa.array(np.arange(rows), mask=rng.random(rows) < 0.1),
            "vector": list(rng.random((rows, 3), np.float32)),
        }
    )
    made = {"created_timestamp_column": "made"}
    shops = add_view(store, "shops", folder / "s.parquet", table, {"shop": String}, {"vector": Array(Float32)}, **made)
    keys, mapping = {"shop": String, "city": Int64}, {"count": "n"}
    pairs = add_view(
        store, "pairs", folder / "p.parquet", table, keys, {"n": Int64}, timedelta(2), field_mapping=mapping, **made
    )
    rivals = shops.with_name("rivals").with_join_key_map({"shop": "rival"})
    store.apply([FeatureService(name="all", features=[shops.with_name("own"), pairs, rivals])])


def requests(seed, rows=300):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "row": np.arange(rows),
            "shop": rng.choice(np.array(["a", "b", "007", "unknown", None]), rows),
            "rival": rng.choice(["a", "7"], rows),
            "city": rng.integers(4, size=rows),
            "event_timestamp": [day(half / 2) for half in rng.integers(50, size=rows)],
        }
    )


@pytest.mark.parametrize("options", [{}, {"filter_by_created_timestamp": True}], ids=["covered", "handed over"])
def test_values_are_feasts_own(tmp_path, options):
    def retrieved(name, engines):
        store = feature_store(tmp_path / name, engines)
        add_views(store, tmp_path, seed=0)
        return store.get_historical_features(requests(1), store.get_feature_service("all"), True, **options).to_arrow()

    ours = retrieved("tiffin", TIFFIN)
    assert 0 < ours["pairs__n"].null_count < len(ours)
    assert (ours.sort_by("row") if options else ours).to_pylist() == retrieved("stock", STOCK).sort_by(
        "row"
    ).to_pylist()


def test_thirty_impressions_with_one_user_and_timestamp_come_back_as_thirty_in_order(tmp_path):
    store = feature_store(tmp_path, TIFFIN)
    table = pa.table({"user": ["u", "u"], "at": [day(1), day(3)], "n": [1, 2]})
    add_view(store, "users", "relative.parquet", table, {"user": String}, {"n": Int64})
    positions = np.random.default_rng(0).permutation(30).tolist()
    rows = pd.DataFrame({"user": "u", "event_timestamp": day(2), "position": positions})
    joined = store.get_historical_features(rows, ["users:n"]).to_df()
    assert joined.position.tolist() == positions
    assert joined.n.tolist() == [1] * 30
