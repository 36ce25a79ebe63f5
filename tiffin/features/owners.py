"""A request's values beside those of its candidates."""

from typing import Any

from numpy.typing import NDArray

from tiffin.arrays import Ints


def per_candidate(values: NDArray[Any], owner: Ints) -> NDArray[Any]:
    """`values[owner]`, as an operand: the row of a single owner is left to broadcast, and not copied."""
    return values if len(values) == 1 else values.take(owner, axis=0)
