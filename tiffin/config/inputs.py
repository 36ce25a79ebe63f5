"""Where the input tables are and how to read them."""

import codecs
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, PositiveFloat, model_validator

from tiffin.config.section import Section


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f'"{name}" is not an IANA time zone such as "Asia/Tokyo"') from None
    return name


def _known_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(f'"{name}" is not an encoding such as "gbk", "cp932" or "cp1252"') from None


Zone = Annotated[str, AfterValidator(_known_zone)]


class TableConfig(Section):
    """One input table: a file, a folder or a glob. `columns` maps Tiffin's names to the user's."""

    path: str
    columns: dict[str, str] = {}  # noqa: RUF012
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    delimiter: str | None = Field(None, min_length=1, max_length=1)
    decimal: Literal[".", ","] | None = None
    time_format: str | None = None
    timezone: Zone | None = None


class EventTypes(Section):
    """The values of an `event_type` column, in any letter case."""

    impression: tuple[str, ...] = ("impression", "imp", "exposure", "expose", "show", "view")
    click: tuple[str, ...] = ("click", "clk", "tap")
    order: tuple[str, ...] = ("order", "purchase", "buy", "pay", "conversion", "transaction")
    ignore: tuple[str, ...] = ()


class City(Section):
    timezone: Zone
    country: str | None = None


class InputConfig(Section):
    """The top of tiffin.toml."""

    timezone: Zone
    country: str | None = None
    cities: dict[str, City] = {}  # noqa: RUF012
    anonymous_ids: tuple[str, ...] = ()
    area_resolution: int = Field(7, ge=0, le=15)
    attribution_hours: PositiveFloat = 24.0
    bad_rows: Literal["stop", "set_aside"] = "stop"
    event_types: EventTypes = EventTypes()
    events: TableConfig
    clicks: TableConfig | None = None
    orders: TableConfig | None = None
    items: TableConfig
    users: TableConfig | None = None
    weather: TableConfig | None = None

    @model_validator(mode="after")
    def _give_each_event_type_one_meaning(self) -> Self:
        names = [name.lower() for _, values in self.event_types for name in set(values)]
        if twice := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f'event_types lists "{twice[0]}" under two kinds')
        return self
