"""Text files: decompressing, decoding, and finding a CSV's header."""

import bz2
import csv
import gzip
import io
import itertools
import lzma
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from tiffin.config.inputs import TableConfig
from tiffin.errors import TiffinError

COMPRESSED: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pa.input_stream, compression="zstd"),
}

MAX_LINE_BYTES = 2_000_000
MAX_TITLE_LINES = 30

# What Windows writes under these names has more characters than the codec of the same name.
SUPERSETS = {"utf-8": "utf-8-sig", "shift_jis": "cp932", "gb2312": "gb18030", "gbk": "gb18030"}


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Lines that end in \\n. Undecodable bytes become lone surrogates, so that their line can be named."""
    try:
        with COMPRESSED.get(path.suffix.lower(), partial(Path.open, mode="rb"))(path) as stream:
            yield io.TextIOWrapper(stream, SUPERSETS.get(encoding, encoding), errors="surrogateescape")
    except (EOFError, OSError, UnicodeError, lzma.LZMAError, zlib.error) as error:
        raise TiffinError(f"{path}: the file cannot be read: {error}") from None


def _undecodable(path: Path, line: int, section: str, encoding: str) -> TiffinError:
    return TiffinError(
        f"{path}, line {line}: the text is not {encoding}. Set {section}.encoding in tiffin.toml, "
        'for example to "gbk", "shift_jis", "cp1252" or "utf-16".'
    )


def _is_garbled(text: str) -> bool:
    return text.encode(errors="ignore").decode() != text


def copy_as_utf8(path: Path, section: str, encoding: str, copy: Path, skip: int = 0) -> None:
    """Write the text that follows the first `skip` lines."""
    with (
        open_text(path, encoding) as text,
        copy.open("w", encoding="utf-8", newline="") as out,
        suppress(UnicodeEncodeError),
    ):
        for _ in range(skip):
            text.readline()
        shutil.copyfileobj(text, out, 1 << 20)
        return
    with open_text(path, encoding) as text:
        line = next(number for number, line in enumerate(text, 1) if _is_garbled(line))
    raise _undecodable(path, line, section, encoding)


def find_header(
    path: Path, section: str, table: TableConfig, is_header: Callable[[Sequence[str]], bool]
) -> tuple[list[str], str, int]:
    """The column names, their delimiter, and the line on which they end. With no match, the first widest row."""
    with open_text(path, table.encoding) as text:
        head = list(itertools.islice(iter(partial(text.readline, 1 << 16), ""), MAX_TITLE_LINES))
    header = next((row for row in _rows_of(head, table.delimiter) if is_header(row[0])), None)
    # Garbled lines further down are left to the reading itself, when there is a tiffin.toml to name the encoding in.
    for number, line in enumerate(head[: header[2] if header else 1], 1):
        if _is_garbled(line) or "\0" in line:
            raise _undecodable(path, number, section, table.encoding)
    if not "".join(head).strip():
        raise TiffinError(f"{path}: the file is empty.")
    return header or max(_rows_of(head, table.delimiter), key=lambda row: len(row[0]), default=([], ",", 0))


def _rows_of(lines: list[str], given: str | None) -> Iterator[tuple[list[str], str, int]]:
    """Each line as if it were the header. A header shows its delimiter better than data, which has decimal commas."""
    for number, line in enumerate(lines):
        delimiter = given or ","
        with suppress(csv.Error):
            delimiter = given or csv.Sniffer().sniff(line[:4096], ",;\t|").delimiter
        with suppress(csv.Error):
            reader = csv.reader(lines[number:], delimiter=delimiter, skipinitialspace=True)
            yield next(reader), delimiter, number + reader.line_num
