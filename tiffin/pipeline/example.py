"""`tiffin example`: a workspace with its own input, in its `data` folder."""

from pathlib import Path

from tiffin.errors import TiffinError
from tiffin.examples import groceries, takeout
from tiffin.files import staged, write_text
from tiffin.pipeline.init import init
from tiffin.workspace import CONFIG_NAME, Workspace


def example(name: str, folder: str | Path, seed: int = 0) -> Workspace:
    """`takeout` is a simulated city, drawn from `seed`; `groceries` is real."""
    if name not in ("takeout", "groceries"):
        raise TiffinError(f'There is no example "{name}". Choose takeout or groceries.')
    root = Path(folder)
    data = root / "data"
    origin = data / "ORIGIN"
    description = f"tiffin example {name} --seed {seed}\n"
    if not (origin.exists() and origin.read_text(encoding="utf-8") == description):
        if data.exists() or (root / CONFIG_NAME).exists():
            raise TiffinError(f"{root} already holds other data. Choose a new folder for the example.")
        with staged(data) as draft:
            if name == "takeout":
                takeout.simulate(draft, seed)
            else:
                groceries.export(draft)
            write_text(draft / origin.name, description)
    if (root / CONFIG_NAME).exists():
        return Workspace(root)
    tables = (data / "events.parquet", data / "items.csv", data / "users.csv")
    if name == "takeout":
        return init(root, *tables, data / "weather.csv", timezone=takeout.TIMEZONE, simulated=True)
    return init(root, *tables, timezone=groceries.TIMEZONE)
