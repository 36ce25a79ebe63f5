"""Raw request rows to canonical ones. Ingest, batch scoring and serving all come through here."""

from datetime import datetime
from functools import partial
from pathlib import Path

import h3
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tiffin.clock import now, to_micros
from tiffin.data.calendar import Calendar
from tiffin.data.catalogue import Catalogue
from tiffin.data.distinct import map_text
from tiffin.data.log import ITEM_CHANGES, item_changes, open_log
from tiffin.data.weather import Weather, normalise_weather
from tiffin.workspace import Workspace

INSTANT = pa.timestamp("us", "UTC")

CANONICAL = pa.schema(
    {
        "request_id": pa.string(), "user_id": pa.string(), "item_id": pa.string(), "timestamp": INSTANT,
        "clicked": pa.bool_(), "converted": pa.bool_(), "amount": pa.float64(), "business": pa.string(),
        "area_id": pa.string(), "lat": pa.float64(), "lon": pa.float64(), "baseline_score": pa.float64(),
        "hour": pa.float64(), "weekday": pa.int64(), "daypart": pa.string(), "day_type": pa.string(),
        "holiday": pa.string(), "weather": pa.string(), "temperature": pa.float64(),
    }
)  # fmt: skip

_GIVEN = {field.name: field.type for field in CANONICAL} | {"city": pa.string()}


def area_of(lat: float | None, lon: float | None, resolution: int) -> str | None:
    """The H3 cell of a point. `resolution` is the `area_resolution` setting."""
    if lat is None or lon is None or not (abs(lat) <= 90 and abs(lon) <= 180):
        return None
    return h3.latlng_to_cell(lat, lon, resolution)


def locate(area_id: pa.Array, lat: pa.Array, lon: pa.Array, resolution: int) -> tuple[pa.Array, pa.Array, pa.Array]:
    """The user's area, else the cell of the coordinates; and those without impossible points or the stand-in 0, 0."""
    if lat.null_count == lon.null_count == len(lat):
        return area_id, lat, lon
    north, east = (np.abs(column.to_numpy(zero_copy_only=False)) for column in (lat, lon))
    if not (real := (north <= 90) & (east <= 180) & (north + east > 0)).all():
        lat, lon = (pc.if_else(real, column, None) for column in (lat, lon))
    if area_id.null_count:
        area_id = pc.coalesce(area_id, map_text(partial(area_of, resolution=resolution), lat, lon))
    return area_id, lat, lon


class Contexts:
    """Holds all it needs in memory, so that it outlives the ingested copy that it was made from."""

    def __init__(self, workspace: Workspace, folder: Path | None = None) -> None:
        """From the last ingested log and the hot item changes; or, while ingesting, from `folder` alone."""
        changes = item_changes(workspace) if folder is None else ITEM_CHANGES.empty_table()
        changes = changes.select(["item_id", "business"]).drop_null()
        folder = folder or open_log(workspace).folder
        items = pq.ParquetFile(folder / "items.parquet").read(changes.column_names)
        self._config = workspace.config
        self._anonymous = pa.array(["", *self._config.anonymous_ids])
        self._calendar = Calendar(self._config)
        self.catalogue = Catalogue(pa.concat_tables([items, changes]))
        self.shared_ids = sorted(self.catalogue.shared)
        self._weather = Weather(pq.ParquetFile(folder / "weather.parquet").read())

    def localise(self, time: datetime, city: str | None = None) -> datetime:
        """The instant that a time stands for. Without an offset it is on the local clock, as in a file."""
        return time if time.tzinfo else self._calendar.instant(time, city)

    def describe(self, rows: pa.Table) -> pa.Table:
        """The `CANONICAL` columns, row for row. Any column may be absent; a time without a zone is UTC."""
        present = set(rows.column_names)
        absent = {kind: pa.nulls(len(rows), kind) for kind in set(_GIVEN.values())}
        columns = {
            name: _as(rows[name].combine_chunks(), kind) if name in present else absent[kind]
            for name, kind in _GIVEN.items()
        }
        if columns["timestamp"].null_count:
            columns["timestamp"] = columns["timestamp"].fill_null(pa.scalar(to_micros(now()), INSTANT))
        user_id = columns["user_id"]
        columns["user_id"] = pc.if_else(pc.is_in(user_id, self._anonymous), absent[pa.string()], user_id)
        columns["item_id"], columns["business"] = self.catalogue.resolve(columns["item_id"], columns["business"])
        place = locate(columns["area_id"], columns["lat"], columns["lon"], self._config.area_resolution)
        columns["area_id"], columns["lat"], columns["lon"] = place

        times = columns["timestamp"].view(pa.int64()).to_numpy()
        local, calendar = self._calendar.describe(times, columns["city"])
        weather, temperature = self._weather.at(times, local, columns["area_id"], columns["city"])
        if "weather" in present:
            weather = pc.coalesce(map_text(normalise_weather, columns["weather"]), weather)
        if "temperature" in present:
            temperature = pc.coalesce(columns["temperature"], temperature)
        columns |= calendar | {"weather": weather, "temperature": temperature}
        return pa.Table.from_arrays([columns[name] for name in CANONICAL.names], schema=CANONICAL)


def _as(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast, dropping the nanoseconds that Arrow would refuse to lose."""
    return column if column.type == kind else column.cast(kind, safe=kind != INSTANT)
