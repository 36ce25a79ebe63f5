"""The report as one HTML page that needs no other file and no script."""

import math
from collections.abc import Iterable

from jinja2 import Environment, PackageLoader, StrictUndefined

from tiffin.evaluation.advice import interval
from tiffin.evaluation.metrics import Lift
from tiffin.evaluation.report import Report


def figure(value: float | None, style: str = ".4f") -> str:
    return "–" if value is None or math.isnan(value) else format(value, style)


def reach(lifts: Iterable[Lift | None]) -> float:
    """Half the width of an axis that is centred on zero and holds these intervals."""
    ends = (abs(end) for lift in lifts if lift and not math.isnan(lift.low) for end in (lift.low, lift.high))
    return max(ends, default=0.0) or 1.0


def render(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader("tiffin.evaluation", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"figure": figure, "interval": interval, "reach": reach}
    return environment.get_template("report.html").render(report=report)
