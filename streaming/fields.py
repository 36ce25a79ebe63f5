"""Values that messages and HTTP requests have in common, and how a fault in one is told."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationError

from tiffin.data import normalise_weather

MAX_ID_BYTES = 256
MAX_FAULTS = 5


def _as_id(value: Any) -> str:
    """An integer's digits are exact. `7.0` or `1e3` may not be what the sender had."""
    text = str(value) if type(value) is int else value
    if not isinstance(text, str):
        raise ValueError("must be text or a whole number")
    if not 0 < len(text.encode()) <= MAX_ID_BYTES:
        raise ValueError(f"must have from 1 to {MAX_ID_BYTES} bytes")
    if "\x00" in text or "\x1f" in text:
        raise ValueError("cannot contain the control characters U+0000 and U+001F")
    return text


Id = Annotated[str, BeforeValidator(_as_id)]
"""Held to the limits of IDs in input files."""

Weather = Annotated[Id, AfterValidator(normalise_weather)]
Money = Annotated[float, Field(ge=0, le=1e15)]


class Placed(BaseModel):
    """The business and the place, of a store or of a request."""

    business: Id | None = None
    area_id: Id | None = None
    lat: float | None = Field(default=None, ge=-90, le=90)
    lon: float | None = Field(default=None, ge=-180, le=180)


def explain(error: ValidationError) -> str:
    """The first few faults, each with its place. Values are not echoed: they may be huge, or personal."""
    faults = [
        (".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, "))
        for fault in error.errors()[:MAX_FAULTS]
    ]
    return "; ".join((f"{place[:80]}: " if place else "") + cause[:200] for place, cause in faults)
