"""Users' text, made short enough for a prompt."""

import zlib
from collections.abc import Iterable


def clip(text: str | None, size: int) -> str:
    """One line of about `size` UTF-8 bytes at most, which bounds its tokens in any script."""
    return " ".join((text or "").split()).encode(errors="replace")[:size].decode(errors="ignore")


def clip_name(name: str | None, size: int = 96) -> str:
    """As `clip`, but names that differ only past the cut stay different."""
    start = clip(name, size)
    if name is None or start == clip(name, size + 4):
        return start
    return f"{start} {zlib.crc32(name.encode(errors='replace')):08x}"


def leaf(category: str | None) -> str:
    """The two finest steps of a category path such as "Beauty > Makeup > Eyes > Mascara"."""
    return clip(", ".join((category or "").split(" > ")[-2:]), 64)


def listing(heading: str, values: Iterable[str]) -> str:
    """Such as "Hours: lunch, dinner"; empty without values."""
    listed = ", ".join(dict.fromkeys(filter(None, values)))
    return listed and f"{heading}: {listed}"


def sentences(*parts: str) -> str:
    return ". ".join(filter(None, parts))
