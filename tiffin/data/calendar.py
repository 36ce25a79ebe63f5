"""Local time, meals and holidays."""

import bisect
import threading
from datetime import UTC, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

import holidays
import numpy as np
import pyarrow as pa

from tiffin.arrays import Times
from tiffin.clock import DAY, HOUR, from_micros, to_micros
from tiffin.config.inputs import InputConfig
from tiffin.data.distinct import distinct
from tiffin.errors import TiffinError

DAYPARTS = {"breakfast": 5, "lunch": 10, "afternoon": 14, "dinner": 17, "night": 21}
"""The local hour at which each begins."""

DAY_TYPES = ("weekday", "weekend")

# Every zone's offset, and every change of it, falls on a quarter of an hour.
QUARTER = HOUR // 4

MOMENT = pa.struct(
    {"offset": pa.int64(), "weekday": pa.int64(), "daypart": pa.string()}
    | {"day_type": pa.string(), "holiday": pa.string()}
)


def holidays_of(country: str | None) -> holidays.HolidayBase:
    """A country's calendar; without one, Saturday and Sunday off and no holidays."""
    if country is None:
        return holidays.HolidayBase()
    code, _, region = country.partition("-")
    try:
        known = holidays.country_holidays(code)
        # Left to itself, the library names holidays in the language of the host's locale.
        language = "en_US" if "en_US" in known.supported_languages else known.default_language
        return holidays.country_holidays(code, subdiv=region or None, language=language)
    except NotImplementedError:
        raise TiffinError(
            f'No holidays are known for country "{country}". Use a code such as "JP" or "US-NY" in tiffin.toml.'
        ) from None


class Calendar:
    """What the clock on the wall says in each configured city, and in the default zone."""

    def __init__(self, config: InputConfig) -> None:
        self._default = ZoneInfo(config.timezone), holidays_of(config.country)
        self._cities = {
            name: (ZoneInfo(city.timezone), holidays_of(city.country or config.country))
            for name, city in config.cities.items()
        }
        self._filling = threading.Lock()
        self._moment = lru_cache(maxsize=1 << 16)(self._find_moment)

    def describe(self, times: Times, city: pa.Array) -> tuple[Times, dict[str, pa.Array]]:
        """The times as the local clock shows them, and the calendar's columns."""
        slots, codes = distinct(pa.array(times // QUARTER), city)
        moments = pa.array([self._moment(*slot) for slot in slots], MOMENT).take(codes)
        columns = dict(zip(MOMENT.names, moments.flatten(), strict=True))
        local = times + columns.pop("offset").to_numpy()
        return local, {"hour": pa.array(np.mod(local, DAY) / HOUR)} | columns

    def instant(self, clock: datetime, city: str | None) -> datetime:
        """The later of the two readings, where daylight saving skips or repeats the hour."""
        zone, _ = self._cities.get(city or "", self._default)
        return max(clock.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))

    def _find_moment(self, quarter: int, city: str) -> tuple[int, int, str, str, str | None]:
        zone, days_off = self._cities.get(city, self._default)
        local = from_micros(quarter * QUARTER).astimezone(zone)
        day = local.date()
        # A calendar fills in a year when first asked, and another thread could see it half done.
        with self._filling:
            holiday = days_off.get(day)
        return (
            to_micros(local.replace(tzinfo=UTC)) - quarter * QUARTER,
            day.weekday(),
            list(DAYPARTS)[bisect.bisect_right(list(DAYPARTS.values()), local.hour) - 1],
            DAY_TYPES[days_off.is_weekend(day) and day not in days_off.weekend_workdays],
            holiday,
        )
