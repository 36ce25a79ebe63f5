"""How a part's rows are laid out in Parquet."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tiffin.stores.columns import TIMESTAMP, key_names, sort_key

# Small, so that fetching a few entities' rows reads little else.
_GROUP_ROWS, _GROUP_BYTES = 4096, 4 << 20


def write_part(target: Path | pa.NativeFile, view: pa.Schema, stored: pa.Schema, pieces: Iterable[pa.Table]) -> None:
    # Floats neither repeat nor compress.
    floats = {field.name for field in view if pa.types.is_fixed_size_list(field.type)}
    paths = {field.name: field.name + ".list.element" * pa.types.is_list(field.type) for field in stored}
    with pq.ParquetWriter(
        target,
        stored,
        use_dictionary=[path for name, path in paths.items() if name not in {*floats, sort_key(view)}],
        compression={path: "none" if name in floats else "snappy" for name, path in paths.items()},
        write_statistics=[*key_names(view), TIMESTAMP],
    ) as writer:
        for piece in pieces:
            if len(piece):
                writer.write_table(piece, min(_GROUP_ROWS, 1 + _GROUP_BYTES * len(piece) // piece.nbytes))
