"""Making a workspace."""

import tempfile
from pathlib import Path
from typing import Any

from tiffin.config import parse_config, write_config
from tiffin.data.calendar import Calendar
from tiffin.data.proposal import country_of, propose_settings
from tiffin.errors import TiffinError
from tiffin.stores.repo import copy_feature_repo
from tiffin.workspace import CONFIG_NAME, Workspace

Input = str | Path


def init(
    folder: str | Path,
    events: Input,
    items: Input,
    users: Input | None = None,
    weather: Input | None = None,
    *,
    timezone: str,
    clicks: Input | None = None,
    orders: Input | None = None,
    tables: dict[str, dict[str, Any]] | None = None,
    **settings: Any,
) -> Workspace:
    """Write tiffin.toml, with the column mapping that the files' headers suggest, and the Feast repository.

    `tables` has further settings by table, as in `{"events": {"encoding": "gbk"}}`; `settings` are the other keys of
    tiffin.toml. Nothing is written if a header is unusable, and an existing tiffin.toml is never changed.
    """
    root = Path(folder).resolve()
    place = root / CONFIG_NAME
    paths = {"events": events, "clicks": clicks, "orders": orders, "items": items, "users": users, "weather": weather}
    sections = {name: {"path": _stored(path, root)} for name, path in paths.items() if path is not None}
    for name, more in (tables or {}).items():
        sections[name] = sections.get(name, {}) | more
    given = {"timezone": timezone, **sections, **settings}
    config = parse_config({"country": country_of(timezone)} | given, place)

    if place.exists():
        workspace = Workspace(root)
        _refuse_other_settings(
            config.model_dump(include=set(given), exclude_unset=True), workspace.config.model_dump(), place
        )
    else:
        Calendar(config)
        with tempfile.TemporaryDirectory() as scratch:
            proposed = propose_settings(root, config, Path(scratch))
        write_config(place, parse_config(config.model_dump(exclude_unset=True) | proposed, place))
        workspace = Workspace(root)
    copy_feature_repo(workspace)
    return workspace


def _stored(path: Input, root: Path) -> str:
    """Relative inside the workspace, so that the two can move together."""
    full = Path(path).expanduser().absolute()
    full = full.parent.resolve() / full.name
    return (full.relative_to(root) if full.is_relative_to(root) else full).as_posix()


def _refuse_other_settings(asked: dict[str, Any], written: dict[str, Any], place: Path, section: str = "") -> None:
    """Running `init` again must neither undo the user's edits nor seem to have taken effect."""
    for key, value in asked.items():
        if isinstance(value, dict):
            _refuse_other_settings(value, written.get(key) or {}, place, f"{section}{key}.")
        elif value != written.get(key):
            raise TiffinError(
                f"{place} exists, with {section}{key} = {written.get(key)!r} and not {value!r}. "
                "Edit it, or name another folder."
            )
