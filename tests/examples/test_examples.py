import pandas as pd
import pytest

from tiffin.errors import TiffinError
from tiffin.examples.takeout import simulate
from tiffin.pipeline.example import example


def events_of(folder, seed):
    simulate(folder, seed, users=100, stores=64, days=14)
    return pd.read_parquet(folder / "events.parquet")


def test_the_city_follows_its_seed(tmp_path):
    first = events_of(tmp_path / "first", 1)
    assert first.equals(events_of(tmp_path / "again", 1))
    assert not first.equals(events_of(tmp_path / "other", 2))


def test_the_city_has_four_unequal_businesses_and_orders_follow_clicks(tmp_path):
    events = events_of(tmp_path, 0)
    shares = events.business.value_counts(normalize=True)
    assert len(shares) == 4
    assert shares.max() > 3 * shares.min()
    assert 0 < events.converted.sum() < events.clicked.sum() < len(events)
    assert (events.converted <= events.clicked).all()


def test_an_example_can_be_made_again_without_losing_settings(tmp_path):
    settings = example("takeout", tmp_path).root / "tiffin.toml"
    settings.write_text(settings.read_text() + "\n[schedule]\nsnapshots = 3\n")
    again = example("takeout", tmp_path)
    assert again.config.simulated
    assert again.config.schedule.snapshots == 3


def test_an_example_never_replaces_other_data(tmp_path):
    (tmp_path / "data").mkdir()
    with pytest.raises(TiffinError, match="already holds other data"):
        example("takeout", tmp_path)


def test_groceries_keeps_every_purchase_and_is_not_labelled_simulated(tmp_path):
    workspace = example("groceries", tmp_path)
    events = pd.read_parquet(tmp_path / "data" / "events.parquet")
    assert len(events) == 1_469_307
    assert events.item_id.isin(pd.read_csv(tmp_path / "data" / "items.csv", dtype=str).item_id).all()
    assert not workspace.config.simulated
