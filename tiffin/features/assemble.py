"""Every feature of a batch. Training, `tiffin score` and the service all get their inputs here."""

from collections.abc import Collection

import numpy as np

from tiffin.features.batch import Batch, Features, Requests
from tiffin.features.cce import cce_features
from tiffin.features.counts import counts_features
from tiffin.features.dce import dce_features
from tiffin.features.mbgr import mbgr_features
from tiffin.features.tallies import keys_of
from tiffin.stores import Source

_FAMILIES = {"counts": counts_features, "mbgr": mbgr_features, "cce": cce_features, "dce": dce_features}
PREFIXES = ("context", *_FAMILIES)
"""Every feature's name starts with one."""

SPACE = "tiffin_space"
"""The column, and the model input, by which features say which space they are of."""

_CONTEXT_KEYS = ("area_id", "weekday", "daypart", "weather", "holiday")


def assemble(batch: Batch, source: Source, families: Collection[str]) -> Features:
    """The raw context, then each family's features as they stood at each request's time."""
    features = context_features(batch.requests)
    for family, features_of in _FAMILIES.items():
        if family in families:
            features |= features_of(batch, source)
    return features


def context_features(asked: Requests) -> Features:
    angles = asked.hour[:, None] * (np.pi / 12) * np.array([1, 2, 3])
    holiday = np.not_equal(asked.holiday, np.array(None))
    numbers = {
        "context_time": np.column_stack([np.cos(angles), np.sin(angles), asked.day_type == "weekend", holiday]),
        "context_temperature": np.where(np.isnan(asked.temperature), 0, asked.temperature),
        "context_temperature_missing": np.isnan(asked.temperature),
    }
    keys = np.array([keys_of(name, getattr(asked, name)) for name in _CONTEXT_KEYS]).T
    return Features({name: values.astype(np.float32) for name, values in numbers.items()} | {"context_keys": keys})
