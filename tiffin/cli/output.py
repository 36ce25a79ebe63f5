"""A command's result on standard output, for people or as JSON."""

from collections.abc import Callable
from typing import Any

from pydantic_core import to_json, to_jsonable_python
from rich.console import Console

console = Console(highlight=False, markup=False, soft_wrap=True)


def show(result: Any, as_json: bool, describe: Callable[[Any], object] | None = None) -> None:
    """Print a dict, dataclass or pydantic model: as JSON, by `describe`, or else a field to a line."""
    if as_json:
        print(to_json(result, inf_nan_mode="null").decode())
    elif describe:
        console.print(describe(result))
    else:
        for name, value in to_jsonable_python(result).items():
            console.print(f"{name}: {value}")
