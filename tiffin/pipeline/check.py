"""Reading the input and saying what it holds, without storing it."""

from pydantic import BaseModel

from tiffin.data.findings import Findings, examine
from tiffin.data.inputs import read_inputs, set_aside_path
from tiffin.workspace import Workspace

SWITCHED_OFF = (
    ({"impressions"}, "logged negatives", "the log has clicks only, so the ranker's negatives are sampled"),
    ({"conversions"}, "CVR head", "the log has no converted column and no orders"),
    ({"name", "category", "description"}, "item text", "the items have no name, category or description"),
    ({"request_place"}, "areas of requests", "the events have no area_id and no lat, lon"),
    ({"item_coordinates"}, "distances", "the items have no lat, lon"),
    ({"weather"}, "weather contexts", "there is no weather table and no weather column"),
    ({"holidays"}, "holiday contexts", "no country is set"),
    ({"users"}, "user attributes", "there is no users table"),
    ({"baseline_score"}, "comparison with your ranker", "the events have no baseline_score"),
)
"""Each part is off when the input has none of the things that it needs."""

# Seconds and megabytes of a default `tiffin run` on two cores: a fixed part, and parts per thousand of each.
SECONDS = {"fixed": 120.0, "events": 0.1, "clicks": 0.5, "items": 12.0, "users": 2.0}
MEGABYTES = {"fixed": 60.0, "events": 0.15, "clicks": 0.5, "items": 15.0, "users": 20.0}


class Estimate(BaseModel):
    """Of `tiffin run` with default settings on two cores. An order of magnitude, no more."""

    minutes: int
    disk_mb: int


class Check(Findings):
    simulated: bool
    off: dict[str, str]
    estimate: Estimate


def check(workspace: Workspace) -> Check:
    """Raises the `TiffinError` that `run` would for this input."""
    config = workspace.config
    with read_inputs(workspace) as inputs:
        found = examine(inputs, config)
    if found.set_aside:
        found.warnings.append(f"{found.set_aside:,} unusable rows were set aside in {set_aside_path(workspace)}.")
    off = {part: why for needs, part, why in SWITCHED_OFF if needs.isdisjoint(found.has)}
    if len(found.businesses) == 1:
        off["routing between businesses"] = "the log has one business"
    return Check(**dict(found), simulated=config.simulated, off=off, estimate=_estimate(found))


def _estimate(found: Findings) -> Estimate:
    items = found.catalogue_items + found.missing_items
    counts = {"fixed": 1000, "events": found.events, "clicks": found.clicks, "items": items, "users": found.users}
    seconds, megabytes = (sum(cost[name] * counts[name] / 1000 for name in cost) for cost in (SECONDS, MEGABYTES))
    return Estimate(minutes=round(seconds / 60), disk_mb=round(megabytes))
