"""Names for the kinds of NumPy array that pass between modules."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Floats: TypeAlias = NDArray[Any]
"""float32, unless a docstring says otherwise."""

Ints: TypeAlias = NDArray[Any]
Flags: TypeAlias = NDArray[Any]

Texts: TypeAlias = NDArray[Any]
"""An object array of `str`, with `None` for no value."""

Times: TypeAlias = NDArray[Any]
"""int64 microseconds since 1970, UTC."""
