"""Vectors kept by model and text, so that nothing is encoded twice."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from tiffin.arrays import Floats
from tiffin.config.cluster import RayConfig
from tiffin.errors import TiffinError
from tiffin.progress import track
from tiffin.spread import Tables, spread
from tiffin.stores import to_matrix, view_table

CHUNK = 2048
"""Texts between two commits: the most that a kill can lose."""


def cached_vectors(
    texts: Sequence[str],
    identity: Iterable[str],
    encode: Callable[[list[str]], Floats],
    cache: Path,
    ray: RayConfig | None = None,
) -> Floats:
    """(texts, width). `encode` gets only texts that no process has encoded under this `identity`.

    With a cluster, it is sent to the workers.
    """
    salt = json.dumps(list(identity))
    keys = {text: hashlib.sha256((salt + text).encode(errors="surrogatepass")).digest() for text in texts}
    path = cache / "vectors.sqlite"
    cache.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=120)) as db:
            db.execute("create table if not exists vectors (key blob primary key, vector blob not null)")
            known = {
                text: row[0]
                for text, key in keys.items()
                if (row := db.execute("select vector from vectors where key = ?", [key]).fetchone())
            }
            # Texts that start alike are encoded together, and share that work.
            missing = sorted(keys.keys() - known.keys())
            chunks = [missing[start : start + CHUNK] for start in range(0, len(missing), CHUNK)]
            encoded = spread(lambda: partial(_encoded, encode), chunks, ray or RayConfig(), gpu=True)
            shown = track(chunks, "Encoding text") if len(chunks) > 1 else chunks
            for chunk, (_, table) in zip(shown, encoded, strict=True):
                known.update(zip(chunk, map(bytes, to_matrix(table["vector"])), strict=True))
                with db:
                    db.executemany("insert or ignore into vectors values (?, ?)", [(keys[t], known[t]) for t in chunk])
    except sqlite3.DatabaseError as error:
        raise TiffinError(f"{path}: {error}. The file is only a cache: if it is damaged, delete it.") from error
    flat = np.frombuffer(bytearray().join(known[text] for text in texts), np.float32)
    return flat.reshape(len(texts), -1 if len(texts) else 0)


def _encoded(encode: Callable[[list[str]], Floats], texts: list[str]) -> Tables:
    vectors = encode(texts)
    if not np.isfinite(vectors).all():
        raise TiffinError('A text model gave values that are not finite. Try precision = "float32" under [models].')
    yield "texts", view_table(vector=vectors)
