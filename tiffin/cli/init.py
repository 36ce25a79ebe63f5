"""`tiffin init`."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tiffin.cli.options import HERE, AsJson, Directory
from tiffin.cli.output import show
from tiffin.errors import TiffinError
from tiffin.workspace import CONFIG_NAME

TABLES = ("events", "clicks", "orders", "items", "users", "weather")


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="The workspace to make.")],
    events: Annotated[str, Option(metavar="F", help="The log: CSV, JSON Lines or Parquet; a file, folder or glob.")],
    items: Annotated[str, Option(metavar="F", help="The catalogue.")],
    timezone: Annotated[str, Option(metavar="ZONE", help="Of meals, holidays and times without an offset.")],
    users: Annotated[str | None, Option(metavar="F", help="Users' attributes.")] = None,
    weather: Annotated[str | None, Option(metavar="F", help="Weather by day or by hour.")] = None,
    clicks: Annotated[str | None, Option(metavar="F", help="Clicks, if the log has impressions only.")] = None,
    orders: Annotated[str | None, Option(metavar="F", help="Orders, if they are a table of their own.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting, such as events.columns.user_id=buyer.")
    ] = None,
    directory: Directory = HERE,
    as_json: AsJson = False,
) -> None:
    """Make a workspace, and propose a column mapping from the files' headers."""
    from tiffin.pipeline.init import init

    settings = _settings(assignments or [])
    tables = {name: settings.pop(name) for name in TABLES if isinstance(settings.get(name), dict)}
    if reserved := sorted(settings.keys() & {*TABLES, "folder", "timezone", "tables"}):
        raise TiffinError(f"--set cannot give {reserved[0]}. See `tiffin init --help`.")
    try:
        workspace = init(
            directory / folder, events, items, users, weather,
            timezone=timezone, clicks=clicks, orders=orders, tables=tables, **settings,
        )  # fmt: skip
    except TiffinError as error:
        raise TiffinError(str(error).replace(f"in {CONFIG_NAME}", "with --set KEY=VALUE")) from None
    result = {"workspace": workspace.root, "settings": workspace.config.model_dump(exclude_unset=True)}
    path = workspace.root / CONFIG_NAME
    advice = f"Review {path}, then run: tiffin check -C {workspace.root}"
    show(result, as_json, lambda _: f"{path.read_text(encoding='utf-8-sig')}\n{advice}")


def _settings(assignments: list[str]) -> dict[str, Any]:
    """Nested settings from `a.b=value`. Lists are TOML; all else is text, which the settings' own types convert."""
    settings: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        try:
            *sections, name = key.split(".")
            section = settings
            for step in sections:
                section = section.setdefault(step, {})
            section[name] = (
                tomllib.loads(f"v {equals} {value}")["v"] if value[:1] in ("[", '"') or not equals else value
            )
        except (tomllib.TOMLDecodeError, TypeError, AttributeError):
            raise TiffinError(f'--set {assignment}: write KEY=VALUE, such as anonymous_ids=["0"].') from None
    return settings
