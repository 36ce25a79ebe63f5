"""The JSON messages that `tiffin stream` takes. None has a field for a user."""

from datetime import datetime, timedelta
from typing import Annotated, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from tiffin.data import DAY_TYPES, DAYPARTS
from tiffin.errors import TiffinError
from tiffin.features.dce_contexts import Context
from tiffin.streaming.fields import Id, Money, Placed, Weather, explain

MAX_BYTES = 65_536
CLOCK_SKEW = timedelta(minutes=1)

Prose = Annotated[str, Field(max_length=2000)]


class Envelope(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    version: Literal[1] = 1
    sent_at: AwareDatetime | None = None
    """Decides which of two messages is the newer. By default the Kafka record's time."""


class ContextMessage(Envelope):
    """Asks for an entry in the DCE knowledge base. With `facts`, it replaces the entry that there is."""

    type: Literal["context"] = "context"
    area_id: Id | None = None
    daypart: str
    day_type: str
    weather: Weather | None = None
    holiday: Id | None = None
    facts: Prose | None = None
    expires_at: AwareDatetime | None = None
    """When the facts stop being true, if that is sooner than the configured expiry."""

    @model_validator(mode="after")
    def _name_a_context(self) -> Self:
        if self.daypart not in DAYPARTS:
            raise ValueError(f"daypart must be one of {', '.join(DAYPARTS)}")
        if self.day_type not in DAY_TYPES:
            raise ValueError(f"day_type must be one of {', '.join(DAY_TYPES)}")
        if self.expires_at and not self.facts:
            raise ValueError("expires_at needs facts")
        return self

    @property
    def subject(self) -> Context:
        return Context(self.area_id, self.daypart, self.day_type, self.weather, self.holiday)


class ItemMessage(Placed, Envelope):
    """Adds, changes or closes a store. What it leaves out stays as it was."""

    type: Literal["item"] = "item"
    item_id: Id
    name: Prose | None = None
    category: Prose | None = None
    description: Prose | None = None
    price: Money | None = None
    closed: bool | None = None

    @model_validator(mode="after")
    def _give_a_whole_place(self) -> Self:
        if (self.lat is None) != (self.lon is None):
            raise ValueError("give both lat and lon, or neither")
        return self

    @property
    def subject(self) -> str:
        return self.item_id


Message = ContextMessage | ItemMessage

_MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


def encode(message: Message) -> bytes:
    return message.model_dump_json(exclude_none=True).encode()


def decode(payload: bytes, written_at: datetime) -> Message:
    """The message, with its `sent_at`. Raises TiffinError with the reason if it is not a valid one."""
    if len(payload) > MAX_BYTES:
        raise TiffinError(f"oversized: {len(payload):,} bytes, and the limit is {MAX_BYTES:,}")
    try:
        message = _MESSAGE.validate_json(payload)
    except ValidationError as error:
        raise TiffinError(f"undecodable: {explain(error)}") from None
    if message.sent_at is None:
        return message.model_copy(update={"sent_at": written_at})
    if message.sent_at > written_at + CLOCK_SKEW:
        raise TiffinError(f"future-dated: sent_at is {message.sent_at.isoformat()}, at {written_at.isoformat()}")
    return message
