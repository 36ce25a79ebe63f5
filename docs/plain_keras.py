"""A plain Keras ranker that takes Tiffin's features. The lines that Tiffin adds are marked.

usage: python plain_keras.py TRAIN TEST, two files from `tiffin training-set`
"""

import sys

import keras

from tiffin.ranker_tf.datasets import load_training_set  # Tiffin
from tiffin.ranker_tf.feature_layer import TiffinFeatures  # Tiffin

keras.utils.set_random_seed(0)
train_file, test_file = sys.argv[1:]

# Your ranker's own inputs.
inputs = {name: keras.Input((), dtype="string", name=name) for name in ("user_id", "item_id")}
own = [keras.layers.Embedding(4096, 8)(keras.layers.Hashing(4096)(ids)) for ids in inputs.values()]

tiffin = TiffinFeatures.adapted(train_file)  # Tiffin
columns = tiffin.inputs()  # Tiffin
own.append(tiffin(columns))  # Tiffin
inputs |= columns  # Tiffin

hidden = keras.layers.Dense(64, activation="relu")(keras.layers.Concatenate()(own))
model = keras.Model(inputs, keras.layers.Dense(1, activation="sigmoid")(hidden))
model.compile("adam", "binary_crossentropy", metrics=[keras.metrics.AUC()])

train = load_training_set(train_file, "clicked", inputs, batch_size=256, shuffle=20_000)  # Tiffin
test = load_training_set(test_file, "clicked", inputs)  # Tiffin
model.fit(train, epochs=4, shuffle=False, verbose=0)
print(f"test AUC {model.evaluate(test, verbose=0)[1]:.3f}")
