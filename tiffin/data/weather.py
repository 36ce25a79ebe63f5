"""The weather that was known when and where a request was made."""

import unicodedata

import numpy as np
import pyarrow as pa

from tiffin.arrays import Ints, Times
from tiffin.clock import DAY, SECOND
from tiffin.data.distinct import distinct

READINGS = pa.schema(
    {"timestamp": pa.timestamp("us"), "daily": pa.bool_(), "place": pa.string()}
    | {"weather": pa.string(), "temperature": pa.float64()}
)
"""`timestamp` is in UTC, or for daily readings the date's midnight on the local clock."""

EVERYWHERE = 0

# Readings are sorted by one integer: the place's number above the second.
SECOND_BITS = 40


def normalise_weather(text: str | None) -> str | None:
    """One spelling for `Light_Rain`, `light  rain` and their full-width forms."""
    words = unicodedata.normalize("NFKC", text or "").casefold().replace("_", " ").split()
    return " ".join(words) or None


class Weather:
    """The latest reading of the last 24 hours: the area's, else the city's, else one that names no place."""

    def __init__(self, readings: pa.Table) -> None:
        self._daily = bool(readings["daily"].to_numpy().all())
        places, codes = distinct(readings["place"].combine_chunks())
        self._places = {place: number for number, (place,) in enumerate(places, start=1) if place is not None}
        numbers = np.array([self._places.get(place, EVERYWHERE) for (place,) in places], np.int64)[codes]
        # Rounded up, so that no request sees a reading from later in its own second.
        keys = (numbers << SECOND_BITS) - (-readings["timestamp"].cast(pa.int64()).to_numpy() // SECOND)
        order = np.argsort(keys, kind="stable")
        self._keys = np.concatenate([[-1 << SECOND_BITS], keys[order]])
        nothing = pa.nulls(1)
        self._weather, self._temperature = (
            pa.concat_arrays([nothing.cast(column.type), column.combine_chunks().take(order)])
            for column in (readings["weather"], readings["temperature"])
        )

    def at(self, times: Times, local: Times, area_id: pa.Array, city: pa.Array) -> tuple[pa.Array, pa.Array]:
        """Weather and temperature, null where there is no reading."""
        seconds = (local if self._daily else times) // SECOND
        found = self._latest(seconds)
        for place in (city, area_id) if self._places else ():
            names, codes = distinct(place)
            numbers = np.array([self._places.get(name, EVERYWHERE) for (name,) in names], np.int64)[codes]
            own = self._latest((numbers << SECOND_BITS) + seconds)
            found = np.where((numbers != EVERYWHERE) & (own > 0), own, found)
        return self._weather.take(found), self._temperature.take(found)

    def _latest(self, keys: Ints) -> Ints:
        """Positions of the readings; 0, which holds nulls, where none is recent."""
        latest = np.searchsorted(self._keys, keys, side="right") - 1
        return np.where(keys - self._keys[latest] < DAY // SECOND, latest, 0)
