"""Making a workspace."""

from pathlib import Path
from typing import Any

import pytz

from tiffin.config import parse_config, write_config
from tiffin.stores.repo import copy_feature_repo
from tiffin.workspace import CONFIG_NAME, Workspace


def init(
    folder: Path,
    events: Path,
    items: Path,
    users: Path | None = None,
    weather: Path | None = None,
    *,
    timezone: str,
    **settings: Any,
) -> Workspace:
    root = Path(folder).resolve()
    tables = {}
    for name, path in {"events": events, "items": items, "users": users, "weather": weather}.items():
        if path:
            path = Path(path).resolve()
            tables[name] = {"path": str(path.relative_to(root) if path.is_relative_to(root) else path)}
    country = next((code for code, zones in pytz.country_timezones.items() if timezone in zones), None)
    write_config(
        root / CONFIG_NAME,
        parse_config({"timezone": timezone, "country": country} | tables | settings, root / CONFIG_NAME),
    )
    workspace = Workspace(root)
    copy_feature_repo(workspace)
    return workspace
