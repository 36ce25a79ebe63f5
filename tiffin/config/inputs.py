"""Where the input tables are and how to read them."""

from tiffin.config.section import Section


class TableConfig(Section):
    path: str
    columns: dict[str, str] = {}  # noqa: RUF012


class InputConfig(Section):
    """The top of tiffin.toml."""

    timezone: str
    country: str | None = None
    events: TableConfig
    items: TableConfig
    users: TableConfig | None = None
    weather: TableConfig | None = None
