import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tiffin.stores.parquet import ParquetRows

FLOATS = pa.list_(pa.float32())
SCHEMA = pa.schema(
    {"text": pa.string(), "vector": FLOATS, "holed": FLOATS, "ragged": FLOATS, "by_file": FLOATS, "inner_null": FLOATS}
)


def random_table(random, rows):
    def lists(widths, nulls=0.0):
        return [None if random.random() < nulls else random.random(width).tolist() for width in widths]

    columns = {
        "text": [None if number % 7 == 0 else str(number) for number in random.integers(1000, size=rows)],
        "vector": lists([4] * rows),
        "holed": lists([3] * rows, nulls=random.choice([0, 0.2, 1])),
        "ragged": lists(random.integers(4, size=rows), nulls=0.1),
        "by_file": lists([random.integers(3)] * rows),
        "inner_null": [[1.0, None if random.random() < 0.005 else 2.0] for _ in range(rows)],
    }
    return pa.table(columns, SCHEMA)


@pytest.mark.parametrize("seed", range(25))
def test_rows_come_back_as_arrow_would_take_them(tmp_path, seed):
    random = np.random.default_rng(seed)
    tables = [random_table(random, rows) for rows in random.choice([0, 3, 90, 400], random.integers(1, 5))]
    paths = [tmp_path / f"{number}.parquet" for number in range(len(tables))]
    for table, path in zip(tables, paths, strict=True):
        pq.write_table(table, path, row_group_size=random.choice([20, 100, 1000]))
    files, every = ParquetRows(paths, SCHEMA), pa.concat_tables(tables)

    asked = [random.integers(-1, len(every), size) for size in (0, 1, 30, 5000)]
    for rows in (*asked, np.full(3, -1), np.arange(len(every))):
        taken = files.take(rows, SCHEMA.names)
        taken.validate(full=True)
        assert taken.equals(every.take(pa.array(rows, mask=rows < 0)))
        ascending = np.unique(rows[rows >= 0])
        streamed = pa.concat_tables([SCHEMA.empty_table(), *files.stream(ascending, SCHEMA.names)])
        assert streamed.equals(every.take(ascending))


def test_no_files_give_nulls():
    assert ParquetRows([], SCHEMA).take(np.full(2, -1), ["vector"]).to_pydict() == {"vector": [None, None]}
