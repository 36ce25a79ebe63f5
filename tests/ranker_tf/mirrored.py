"""Trains on two replicas and exports to a folder. A program, since devices can be split only before their first use."""

import sys
from pathlib import Path

import tensorflow as tf

from tests.ranker_tf.test_training import CONFIG, VARIANTS, planted
from tiffin.ranker_tf.export import export
from tiffin.ranker_tf.training import Trainer, new_ranker, train

[cpu] = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
    ranker = new_ranker(planted(0), CONFIG, VARIANTS["full"], seed=0)
    train(ranker, planted(0), planted(1), CONFIG, seed=0)
    export(ranker, "space", Path(sys.argv[1]))
    assert len(Trainer(ranker, planted(0), CONFIG, seed=0).ranker.fusion.kernel.value.values) == 2
