"""What a caller may ask for."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, ClassVar, Self

import pyarrow as pa
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from tiffin import clock
from tiffin.data import Contexts
from tiffin.errors import TiffinError
from tiffin.serving.retrieval import MAX_K
from tiffin.streaming.fields import Id, Latitude, Longitude, Money, explain

MAX_CANDIDATES = 1000


def _plausible(time: datetime) -> datetime:
    if not 1970 <= time.year <= 2200:
        raise ValueError("the year must be from 1970 to 2200")
    return time


class Asked(BaseModel):
    """A request's event columns. Others, such as a logged row's, are ignored and named in the reply."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)
    EVENT_COLUMNS: ClassVar = ("user_id", "area_id", "lat", "lon", "city", "weather", "temperature")

    user_id: Id | None
    release: Id | None = None
    request_id: Id | None = None
    timestamp: Annotated[datetime, AfterValidator(_plausible)] | None = None
    area_id: Id | None = None
    lat: Latitude | None = None
    lon: Longitude | None = None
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

    def describe(self, contexts: Contexts, count: int, **columns: list[str | None]) -> pa.Table:
        """`count` canonical rows that share the request's columns."""
        instant = contexts.localise(self.timestamp, self.city) if self.timestamp else clock.now()
        shared = {name: getattr(self, name) for name in self.EVENT_COLUMNS} | {"timestamp": instant}
        arrays = {name: pa.repeat(value, count) for name, value in shared.items() if value is not None}
        return contexts.describe(pa.table(arrays | {name: pa.array(v, pa.string()) for name, v in columns.items()}))


class RankRequest(Asked):
    item_ids: list[Id] = Field(max_length=MAX_CANDIDATES)
    business: Id | None = None
    businesses: list[Id | None] | None = Field(default=None, max_length=MAX_CANDIDATES)
    bids: list[Money] | None = Field(default=None, max_length=MAX_CANDIDATES)

    @model_validator(mode="after")
    def _match_the_items(self) -> Self:
        for name, values in (("businesses", self.businesses), ("bids", self.bids)):
            if values is not None and len(values) != len(self.item_ids):
                raise ValueError(f"{name} has {len(values)} values for {len(self.item_ids)} item_ids")
        return self

    def rows(self, contexts: Contexts) -> pa.Table:
        """One per candidate. A request without candidates has one with no item, so that it still has a context."""
        item_ids: list[str | None] = [*self.item_ids] or [None]
        businesses = [own or self.business for own in self.businesses or [None] * len(item_ids)]
        return self.describe(contexts, len(item_ids), item_id=item_ids, business=businesses)


class RecommendRequest(Asked):
    business: Id | None = None
    k: int = Field(default=10, ge=1, le=MAX_K)
    within_km: float | None = None
    same_area: bool = False

    def rows(self, contexts: Contexts) -> pa.Table:
        return self.describe(contexts, 1, business=[self.business])
