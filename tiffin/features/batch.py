"""Requests with their candidates, and the features made for them."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tiffin.arrays import Floats, Ints, Texts, Times


@dataclass(frozen=True)
class Requests:
    """Who asked, when and where: one entry per request."""

    user_id: Texts
    timestamp: Times
    area_id: Texts
    lat: Floats
    lon: Floats
    hour: Floats
    weekday: Ints
    daypart: Texts
    day_type: Texts
    weather: Texts
    holiday: Texts
    temperature: Floats


@dataclass(frozen=True)
class Batch:
    """Candidates that point at their requests, so that work on the user's side is done once."""

    requests: Requests
    request: Ints
    item_id: Texts
    business: Texts

    @classmethod
    def of(cls, rows: pa.Table) -> Self:
        """From event rows with their context, one candidate each, in the same order."""
        names = list(Requests.__dataclass_fields__)
        asked = rows.select(names).set_column(names.index("timestamp"), "timestamp", rows["timestamp"].cast(pa.int64()))
        request = asked.to_pandas().groupby(names, dropna=False, sort=False).ngroup().to_numpy()
        distinct = asked.take(np.unique(request, return_index=True)[1])
        requests = Requests(**{name: distinct[name].to_numpy() for name in names})
        return cls(requests, request, rows["item_id"].to_numpy(), rows["business"].to_numpy())

    @property
    def timestamp(self) -> Times:
        """Per candidate."""
        return self.requests.timestamp[self.request]


@dataclass
class Features:
    """Named arrays whose first axis is a batch's requests, or its candidates."""

    request: dict[str, NDArray[Any]] = field(default_factory=dict)
    candidate: dict[str, NDArray[Any]] = field(default_factory=dict)

    def __or__(self, other: "Features") -> "Features":
        return Features(self.request | other.request, self.candidate | other.candidate)
