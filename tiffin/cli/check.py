"""`tiffin check`."""

from typing import TYPE_CHECKING

from tiffin.cli.options import HERE, AsJson, Directory
from tiffin.cli.output import show
from tiffin.workspace import Workspace

if TYPE_CHECKING:
    from tiffin.pipeline.check import Check

BUSINESSES_SHOWN = 12


def check(directory: Directory = HERE, as_json: AsJson = False) -> None:
    """Read the input and say what it holds, what looks wrong, and what is switched off."""
    from tiffin.pipeline.check import check

    show(check(Workspace(directory)), as_json, describe)


def describe(found: "Check") -> str:
    def counted(**counts: int | None) -> str:
        return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count)

    businesses = [f"{name} ({count:,})" for name, count in found.businesses.items()]
    lines = [
        ("Data", "simulated" if found.simulated else ""),
        ("Rows", f"{found.rows:,}"),
        ("Left out", counted(duplicates=found.duplicates, of_erased_users=found.erased, set_aside=found.set_aside)),
        ("Events", f"{found.events:,}"),
        ("Of those", counted(clicks=found.clicks, conversions=found.conversions, anonymous=found.anonymous_events)),
        ("Span", f"{found.first:%Y-%m-%d %H:%M} to {found.last:%Y-%m-%d %H:%M} UTC"),
        ("Users", f"{found.users:,}"),
        ("Items", f"{found.items:,} in the log, {found.catalogue_items:,} in the catalogue"),
        ("Businesses", ", ".join(businesses[:BUSINESSES_SHOWN] + ["..."] * (len(businesses) > BUSINESSES_SHOWN))),
        ("Repeat rate", "" if found.repeat_rate is None else f"{found.repeat_rate:.1%} of clicks"),
        *(("Columns", f"{table}: {mapping(columns)}") for table, columns in found.columns.items()),
        *(("Ignored", f"{table}: {', '.join(names)}") for table, names in found.ignored_columns.items()),
        *(
            ("Features", f"{table}: {', '.join(f'{name} ({kind})' for name, kind in kinds.items())}")
            for table, kinds in found.attributes.items()
            if kinds
        ),
        *(("Off", f"{part}: {why}") for part, why in found.off.items()),
        *(("Warning", warning) for warning in found.warnings),
        ("Estimate", f"roughly {found.estimate.minutes:,} minutes on two cores, and {found.estimate.disk_mb:,} MB"),
    ]
    return "\n".join(f"{label:<12}{text}" for label, text in lines if text)


def mapping(columns: dict[str, str]) -> str:
    return ", ".join(name if name == column else f'{name} = "{column}"' for name, column in columns.items())
