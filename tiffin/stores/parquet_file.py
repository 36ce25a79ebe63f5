"""One Parquet file, on disk or behind a link, and what its footer says."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tiffin.stores.bucket import Link
from tiffin.stores.spans import Extent


class ParquetFile:
    def __init__(self, path: Path) -> None:
        self._path, self._link = path, Link.at(path)
        with self.raw() as file:
            self._footer = pq.read_metadata(file)
        self.schema = self._footer.schema.to_arrow_schema()
        groups = map(self._footer.row_group, range(self._footer.num_row_groups))
        self.group_rows = np.array([group.num_rows for group in groups], np.int64)
        self._extents: dict[str, list[Extent]] = {}

    def extents(self, column: str) -> list[Extent]:
        """Each row group's. Only text has any."""
        if column not in self._extents:
            found: list[Extent] = [None] * len(self.group_rows)
            if self.schema.field(column).type in (pa.string(), pa.large_string()):
                at = [leaf.path for leaf in self._footer.schema].index(column)
                for group in range(len(found)):
                    known = self._footer.row_group(group).column(at).statistics
                    if known and known.has_min_max:
                        found[group] = known.min, known.max
            self._extents[column] = found
        return self._extents[column]

    def raw(self) -> AbstractContextManager[pa.NativeFile]:
        return self._link.reading() if self._link else pa.OSFile(str(self._path))

    @contextmanager
    def opened(self) -> Iterator[pq.ParquetFile]:
        # Buffered, because other programs write a million vectors as one row group. From a bucket, in few requests.
        with self.raw() as file:
            yield pq.ParquetFile(file, metadata=self._footer, buffer_size=1 << 20, pre_buffer=bool(self._link))


def stored_bytes(path: Path) -> int:
    return link.size if (link := Link.at(path)) else path.stat().st_size


def parquet_file(path: Path) -> ParquetFile:
    """Its footer is read once for as long as the file stays the same."""
    status = path.stat()
    return _remembered(path, status.st_ino, status.st_ctime_ns, status.st_size)


@lru_cache(maxsize=1024)
def _remembered(path: Path, *version: int) -> ParquetFile:
    return ParquetFile(path)
