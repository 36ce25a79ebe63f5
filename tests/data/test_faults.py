"""An unusable row stops the reading with its place and cause, or is set aside where the user allows."""

import csv
import gzip

import pytest

from tiffin.data import ingest, open_log
from tiffin.errors import TiffinError
from tiffin.pipeline.check import check

# Blank lines and a break inside quotes put rows and lines out of step. The next row is on line 7.
HEAD = 'Export\nuser_id,item_id,timestamp,clicked,amount\n\n"u\nv",a,2026-03-02,1,1\n,,,,\n'
GOOD = "w,a,2026-03-03,0,\n"

FAULTS = {
    "u,,2026-03-02,1,1": "item_id is empty",
    "u,a,,1,1": "timestamp is empty",
    "u,a,2026-03-02,,1": "clicked is empty",
    "u,a,2026-02-30,1,1": 'timestamp "2026-02-30" is not a time',
    "u,a,1970-01-01,1,1": 'timestamp "1970-01-01" is not a time',
    "u,a,2026-03-02 12:00:00 CST,1,1": 'timestamp "2026-03-02 12:00:00 CST" is not a time',
    "u,a,46083.5,1,1": "serial number",
    "u,a,2026-03-02,2,1": 'clicked "2" is not 1, 0, true or false',
    "u,a,2026-03-02,1,#DIV/0!": 'amount "#DIV/0!" is not a number',
    "u,a,2026-03-02,1,inf": 'amount "inf" is beyond the limit',
    "u\0,a,2026-03-02,1,1": "control character",
    "u" * 257 + ",a,2026-03-02,1,1": "longer than the limit of 256 bytes",
    "u,a,2026-03": "does not have the header's 5 fields",
    "u,a,2026-03-02,1,1,5": "does not have the header's 5 fields",
    'u,"a"b,2026-03-02,1,1': "quoted field",
}


@pytest.mark.parametrize("row", ["u,a,soon,1,1", "u,a", 'u,a,2026-03-02,1,"1'])
def test_the_first_unusable_row_stops_the_reading_and_nothing_is_stored(typed, row):
    workspace = typed(f"{HEAD}{row}\n{GOOD}")
    with pytest.raises(TiffinError, match=r"events.csv, line 7: .*bad_rows"):
        ingest(workspace)
    with pytest.raises(TiffinError, match="has not read its input"):
        open_log(workspace)


def test_rows_set_aside_are_listed_with_line_and_cause(typed):
    workspace = typed(HEAD + "\n".join(FAULTS) + "\n" + GOOD, bad_rows="set_aside")
    found = check(workspace)
    assert (found.rows, found.events, found.set_aside) == (len(FAULTS) + 2, 2, len(FAULTS))
    with (workspace.state / "set_aside.csv").open(newline="") as file:
        listed = {row["place"]: row for row in csv.DictReader(file)}
    for line, cause in enumerate(FAULTS.values(), 7):
        assert cause in listed[f"line {line}"]["cause"]
    assert "#DIV/0!" in listed["line 15"]["row"]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"events": ""}, "the file is empty"),
        ({"events": "user_id,item_id,timestamp\n"}, "the log has no events"),
        ({"events": "buyer,item_id,timestamp\nu,a,2026-03-02\n"}, "It has: buyer, .*events.columns.user_id"),
        ({"events": "user_id,item_id,timestamp,user_id\nu,a,2026-03-02,v\n"}, '2 columns are named "user_id"'),
        ({"events": ("events.parquet", "user_id")}, "not a readable Parquet file"),
        ({"events": ("events.xlsx", "PK")}, "Save the table as"),
        ({"events": ("events.csv.gz", gzip.compress(b"user_id,item_id,timestamp\n")[:-9])}, "cannot be read"),
        ({"events": "user_id,item_id,timestamp\n".encode("utf-16")}, "events.encoding"),
        ({"events": ("e.jsonl", '{"user_id":1,"item_id":1,"ts":1772400000}\n\n{"user_id":2,"it\n')}, "line 3: .*JSON"),
        ({"events": ("e.jsonl", "[1]")}, "not JSON objects"),
        ({"items": "item_id,lat\na,1\n"}, 'no column is named "lon"'),
        ({"items": "item_id,lat,lon\na,139.7,35.6\n"}, 'swapped: set lat = "lon"'),
        ({"items": "item_id,name\na,x\na,x\na,y\n"}, 'line 4: item_id "a" came before, with other values'),
        ({"items": "item_id,name\na," + "x" * 2_100_000}, "limit of 2,000,000 bytes"),
        ({"items": "item_id,business\na,food\na,hotel\n"}, "line 2: .*two businesses"),
        ({"tables": {"events": {"columns": {"user": "user_id"}}}}, "events.columns.user is not one of"),
        ({"timezone": "Tokyo"}, "not an IANA time zone"),
        ({"country": "Atlantis"}, "No holidays are known"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_message_that_names_the_cause(typed, tables, message):
    with pytest.raises(TiffinError, match=message):
        ingest(typed(**tables))


def test_a_failed_reading_leaves_the_last_log_in_place(typed):
    workspace = typed(HEAD + GOOD)
    before = ingest(workspace)
    (workspace.root / "events.csv").write_text(HEAD + "u,a,soon,1,1\n")
    with pytest.raises(TiffinError):
        ingest(workspace)
    log = open_log(workspace)
    assert log.fingerprint == before.fingerprint
    assert len(log.before(log.end).db.sql("from events")) == 2


def test_a_fault_far_down_a_later_file_names_that_file_and_line(ask, tmp_path):
    rows = [f"u,a,{1772400000 + n}" for n in range(130_000)]
    for name, last in {"1.csv": "u,a,2026-03-02", "2.csv": "u,a,soon"}.items():
        (tmp_path / name).write_text("\n".join(["user_id,item_id,timestamp", *rows, last]))
    with pytest.raises(TiffinError, match=r"2\.csv, line 130002: timestamp"):
        ask("from events", tmp_path / "*.csv")
