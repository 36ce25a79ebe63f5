"""Requests keep their columns, values, order and count."""

import gzip
import json
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tiffin.data import ingest, read_rows, write_rows
from tiffin.errors import TiffinError

KEYS = ["user_id", "item_id"]


@pytest.fixture
def workspace(typed):
    events, tables = "buyer,poi_id,ts\nu,a,2026-03-02\n", {"events": {"columns": {"user_id": "buyer"}}}
    workspace = typed(events, "item_id,business\na,food\n", timezone="Asia/Tokyo", tables=tables)
    ingest(workspace)
    return workspace


def copy(workspace, source, target, **options):
    return write_rows(target, (original for original, _ in read_rows(workspace, source, KEYS, **options)))


def test_csv_rows_come_back_as_written_in_bounded_pieces(workspace, tmp_path):
    rows = [f'{n % 7:03},a,2026/3/2 9:00,"x, ""{n}""",1.50,\n' for n in range(5000)]
    text = "buyer,poi_id,ts,Note ,n,n\n" + "".join(rows + rows[:1])
    source = tmp_path / "in.csv"
    source.write_text(text.replace("\n", "\n,,,,,\n\n", 3))
    pieces = list(read_rows(workspace, source, KEYS, piece_rows=2048))
    assert max(len(original) for original, _ in pieces) <= 2048
    for original, canonical in pieces:
        assert original["buyer"].equals(canonical["user_id"])
    assert pieces[0][1]["timestamp"][0].as_py() == datetime(2026, 3, 2, tzinfo=UTC)
    assert write_rows(tmp_path / "out.csv.gz", (original for original, _ in pieces)) == 5001
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).decode() == text


def test_parquet_types_are_kept(workspace, tmp_path):
    table = pa.table(
        {
            "user_id": pa.array([7, 8], pa.int16()),
            "item_id": pa.array(["a", "a"]).dictionary_encode(),
            "timestamp": pa.array([1772400000123456789] * 2, pa.timestamp("ns", "Asia/Tokyo")),
            "clicked": [None, 5],
            "more": [[Decimal("1.10")], None],
        }
    )
    pq.write_table(table, tmp_path / "in.parquet")
    copy(workspace, tmp_path / "in.parquet", tmp_path / "out.parquet", piece_rows=1)
    assert pq.read_table(tmp_path / "out.parquet").equals(pq.read_table(tmp_path / "in.parquet"))


def test_json_values_are_kept(workspace, tmp_path):
    row = {"user_id": 1234567890123456789, "item_id": "007", "timestamp": "2026-03-02T12:00:00+09:00", "tags": ["é"]}
    (tmp_path / "in.jsonl").write_text(json.dumps(row))
    copy(workspace, tmp_path / "in.jsonl", tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_bytes()) == row


def test_queries_need_no_item_or_time_and_no_rows_give_a_header(workspace, tmp_path):
    (tmp_path / "in.csv").write_text("user_id,business\n007,food\n")
    [(_, canonical)] = read_rows(workspace, tmp_path / "in.csv", ["user_id", "business"])
    assert canonical.select(["user_id", "business"]).to_pylist() == [{"user_id": "007", "business": "food"}]
    (tmp_path / "in.csv").write_text("user_id,item_id\n")
    assert copy(workspace, tmp_path / "in.csv", tmp_path / "out.csv") == 0
    assert (tmp_path / "out.csv").read_text() == "user_id,item_id\n"


@pytest.mark.parametrize(
    ("text", "out", "message"),
    [
        ("user_id,item_id,ts\nu,a,2026-03-02\nu,a,\n", "out.csv", "line 3: ts is empty"),
        ("user_id,item_id\nu,a\n", "out.csv", 'no column is named "timestamp"'),
        ("user_id,item_id,ts\nu,a,2026-03-02\n", "out.xlsx", "must end in"),
    ],
)
def test_a_bad_file_leaves_the_old_answers_alone(workspace, tmp_path, text, out, message):
    (tmp_path / "in.csv").write_text(text)
    (tmp_path / out).write_text("old")
    with pytest.raises(TiffinError, match=message):
        write_rows(
            tmp_path / out, (rows for rows, _ in read_rows(workspace, tmp_path / "in.csv", [*KEYS, "timestamp"]))
        )
    assert (tmp_path / out).read_text() == "old"
