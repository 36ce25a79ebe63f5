"""A space's views as plain schemas and tables, for those that fit in memory."""

from collections.abc import Sequence
from datetime import datetime

import pyarrow as pa

from tiffin import clock
from tiffin.stores.history import NEVER, History, histories
from tiffin.workspace import Space


def views(space: Space) -> dict[str, pa.Schema]:
    """The space's views, by name."""
    return {history.view: history.schema for history in histories(space)}


def read_view(
    space: Space, view: str, until: datetime | None = None, columns: Sequence[str] | None = None
) -> pa.Table | None:
    """A view as the latest snapshot with a cutoff before `until` left it, ordered by key and without hot updates."""
    history = History(space, view)
    if not history.exists():
        return None
    limit = NEVER if until is None else clock.to_micros(until)
    with history.reading() as parts:
        earlier = [(part.data_until, part.last) for part in parts if not part.hot and part.data_until < limit]
        if not earlier:
            return None
        names = [*history.keys, *columns] if columns else None
        rows = history.snapshot_state(parts, max(earlier)[1]).present().table(names)
    return history.published(rows, names).sort_by([(name, "ascending") for name in history.keys]).combine_chunks()
