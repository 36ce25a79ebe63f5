import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from tiffin.errors import TiffinError
from tiffin.pipeline.score import score
from tiffin.pipeline.training_set import training_set
from tiffin.ranker_tf.datasets import load_training_set
from tiffin.ranker_tf.feature_layer import TiffinFeatures

EXAMPLE = Path(__file__).parents[2] / "docs" / "plain_keras.py"


@pytest.fixture(scope="module")
def folder(released, tmp_path_factory):
    folder, events = tmp_path_factory.mktemp("job"), pd.read_parquet(released.root / "data/events.parquet")
    later, release = events[events.timestamp >= released.space().trained_until], released.release()
    later[later.timestamp < release.test_from].to_parquet(folder / "earlier.parquet", index=False)
    later[later.timestamp >= release.test_from].to_parquet(folder / "later.parquet", index=False)
    training_set(released, folder / "earlier.parquet", folder / "train.parquet")
    for name in ("test.parquet", "test.tfrecord"):
        training_set(released, folder / "later.parquet", folder / name, history=True)
    return folder


def first_batch(path):
    return next(iter(load_training_set(path, batch_size=100_000)))


def test_rows_keep_their_columns_order_and_count_and_early_ones_get_no_features(released, tmp_path):
    events = pd.read_parquet(released.root / "data/events.parquet")
    rows = pd.concat([events.sample(300, random_state=0), *[events[-1:]] * 30], ignore_index=True)
    rows.to_parquet(tmp_path / "rows.parquet")
    result = training_set(released, tmp_path / "rows.parquet", tmp_path / "out.parquet")
    joined, early = pd.read_parquet(tmp_path / "out.parquet"), rows.timestamp < released.space().trained_until
    pd.testing.assert_frame_equal(joined[list(rows)], rows)
    assert result.rows_without_features == early.sum() > 0
    for flag in ("counts_item_missing", "mbgr_item_missing", "cce_store_missing", "dce_context_missing"):
        assert (joined[flag][early] == 1).all()
        assert joined[flag][~early].mean() < 0.1
    with pytest.raises(TiffinError, match="already has a column named"):
        training_set(released, tmp_path / "out.parquet", tmp_path / "again.parquet")
    assert not (tmp_path / "again.parquet").exists()


def test_both_formats_load_as_the_same_tensors(folder):
    parquet, records = first_batch(folder / "test.parquet"), first_batch(folder / "test.tfrecord")
    assert parquet.keys() == records.keys()
    for name, values in parquet.items():
        np.testing.assert_array_equal(values, records[name], err_msg=name, strict=True)


@pytest.mark.parametrize("name", ["test.parquet", "test.tfrecord"])
def test_shuffling_keeps_every_row_with_its_label(folder, name):
    batches = load_training_set(folder / name, "clicked", ["item_id"], batch_size=64, shuffle=200)
    loaded = [
        (item.decode(), y)
        for x, labels in batches.as_numpy_iterator()
        for item, y in zip(x["item_id"], labels, strict=True)
    ]
    given = list(pd.read_parquet(folder / "later.parquet")[["item_id", "clicked"]].itertuples(index=False, name=None))
    assert loaded != given
    assert sorted(loaded) == sorted(given)


def test_a_training_set_fed_to_the_saved_model_gives_the_scores_of_tiffin_score(released, folder):
    columns = first_batch(folder / "test.parquet")
    rank = tf.saved_model.load(str(released.release().model_folder())).signatures["rank"]
    inputs = {"tiffin_space": columns["tiffin_space"]}
    for name, spec in rank.structured_input_signature[1].items():
        if name not in inputs:
            values = tf.cast(tf.reshape(columns[name], [len(columns[name]), -1]), spec.dtype)
            shape = [size or 1 for size in spec.shape[1:]]
            inputs[name] = tf.reshape(values[:, : np.prod(shape, dtype=int)], [-1, *shape])
    score(released, folder / "later.parquet", folder / "scores.parquet")
    np.testing.assert_allclose(rank(**inputs)["ctr"][:, 0], pd.read_parquet(folder / "scores.parquet").ctr, atol=1e-5)


def test_the_layer_survives_saving_and_refuses_another_space(folder, tmp_path):
    layer = TiffinFeatures.adapted(folder / "train.parquet", families=["mbgr", "cce"])
    inputs = layer.inputs()
    keras.Model(inputs, layer(inputs)).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    columns = {name: values for name, values in first_batch(folder / "test.parquet").items() if name in inputs}
    assert not any(name.startswith(("counts", "dce")) for name in columns)
    np.testing.assert_array_equal(model(columns), layer(columns))
    with pytest.raises(tf.errors.InvalidArgumentError, match=layer.space):
        model(columns | {"tiffin_space": tf.fill(tf.shape(columns["tiffin_space"]), "another")})


def test_the_plain_keras_example_learns_without_pytorch(folder):
    script = f"import runpy, sys; runpy.run_path({str(EXAMPLE)!r}); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", script, folder / "train.parquet", folder / "test.tfrecord"]
    assert float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-1]) > 0.56
