"""What a caller may ask for."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
from pydantic import AfterValidator, ConfigDict, Field, ValidationError, model_validator

from tiffin import clock
from tiffin.data import Contexts
from tiffin.data.contexts import INSTANT
from tiffin.errors import TiffinError
from tiffin.features.batch import Batch, Requests
from tiffin.serving.retrieval import MAX_K
from tiffin.streaming.fields import Id, Money, Placed, explain

MAX_CANDIDATES = 1000

_ROW = pa.struct(
    dict.fromkeys(("user_id", "business", "area_id", "city", "weather"), pa.string())
    | dict.fromkeys(("lat", "lon", "temperature"), pa.float64())
    | {"timestamp": INSTANT}
)


def _plausible(time: datetime) -> datetime:
    if not 1970 <= time.year <= 2200:
        raise ValueError("the year must be from 1970 to 2200")
    return time


class Asked(Placed):
    """A request's event columns. Others, such as a logged row's, are ignored and named in the reply."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    user_id: Id | None
    release: Id | None = None
    request_id: Id | None = None
    timestamp: Annotated[datetime, AfterValidator(_plausible)] | None = None
    city: Id | None = None
    weather: Id | None = None
    temperature: float | None = Field(default=None, ge=-1000, le=1000)

    @classmethod
    def read(cls, fields: Mapping[str, Any], columns: Mapping[str, str]) -> Self:
        """`columns` maps Tiffin's names to the user's, and either will do. Empty text is no value, as in a file."""
        ours = {theirs: name for name, theirs in columns.items() if name in cls.model_fields and name not in fields}
        given = {ours.get(name, name): None if isinstance(v, str) and not v else v for name, v in fields.items()}
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise TiffinError(explain(error)) from None

    def describe(self, contexts: Contexts) -> pa.Table:
        """The request as one canonical row, without an item."""
        instant = contexts.localise(self.timestamp, self.city) if self.timestamp else clock.now()
        row = {name: getattr(self, name) for name in _ROW.names} | {"timestamp": clock.to_micros(instant)}
        return contexts.describe(pa.Table.from_struct_array(pa.array([row], _ROW)))


class RankRequest(Asked):
    item_ids: list[Id] = Field(max_length=MAX_CANDIDATES)
    businesses: list[Id | None] | None = Field(default=None, max_length=MAX_CANDIDATES)
    bids: list[Money] | None = Field(default=None, max_length=MAX_CANDIDATES)

    @model_validator(mode="after")
    def _match_the_items(self) -> Self:
        for name, values in (("businesses", self.businesses), ("bids", self.bids)):
            if values is not None and len(values) != len(self.item_ids):
                raise ValueError(f"{name} has {len(values)} values for {len(self.item_ids)} item_ids")
        return self

    def batch(self, contexts: Contexts) -> Batch:
        """What `Batch.of` makes of the candidates' canonical rows, with the part that they share described once.

        A request without candidates gets one with no item, so that it still has a context.
        """
        row = self.describe(contexts)
        shared = {name: row[name].to_numpy() for name in Requests.__dataclass_fields__}
        requests = Requests(**shared | {"timestamp": shared["timestamp"].view(np.int64)})
        item_ids: list[str | None] = [*self.item_ids] or [None]
        businesses = [own or self.business for own in self.businesses or [None] * len(item_ids)]
        resolved = contexts.catalogue.resolve_pairs(list(zip(item_ids, businesses, strict=True)))
        return Batch(requests, np.zeros(len(item_ids), np.int64), *np.array(resolved, object))


class RecommendRequest(Asked):
    k: int = Field(default=10, ge=1, le=MAX_K)
    within_km: float | None = None
    same_area: bool = False
