"""The same table, saved in other ways, gives the same log."""

import bz2
import gzip
import io
import json
import lzma
import os
import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pytest

from tiffin.data import ingest
from tiffin.errors import TiffinError

EVENTS = """request_id,user_id,item_id,timestamp,clicked,amount,business
r1,007,1234567890123456789,2026-03-02 12:05:00,1,1250.5,"Café Zoë"
r1,NA,0042,2026-03-05 19:30:15,0,,"a, ""b"" c"
r2,7,s3,2026-03-14 08:00:00,1,8,弁当
"""
HEADER, *ROWS = EVENTS.splitlines()
FRAME = pd.read_csv(io.StringIO(EVENTS), dtype={"user_id": str, "item_id": str}, keep_default_na=False)
FRAME = FRAME.assign(amount=pd.to_numeric(FRAME.amount))


def lines(*rows):
    return "\n".join(rows) + "\n"


SAVED = {
    "windows line ends": EVENTS.replace("\n", "\r\n"),
    "old mac line ends": EVENTS.replace("\n", "\r"),
    "mixed line ends": EVENTS.replace("\n", "\r\n", 2),
    "byte-order mark": "\ufeff" + EVENTS,
    "no last line end": EVENTS.rstrip(),
    "empty rows": lines(HEADER, ROWS[0], "", "   ", ROWS[1], ",,,,,,", ROWS[2], "", ""),
    "title": "March orders\n\n" + EVENTS,
    "padded title": "March orders,,,,,,\n,,,,,,\n" + EVENTS,
    "excel's sep line": "sep=;\n" + FRAME.to_csv(sep=";", index=False),
    "decimal commas": FRAME.to_csv(sep=";", decimal=",", index=False),
    "thousands": EVENTS.replace("1250.5", '"1,250.5"'),
    "tabs": FRAME.to_csv(sep="\t", index=False),
    "pipes": FRAME.to_csv(sep="|", index=False),
    "all quoted": FRAME.to_csv(quoting=1, index=False),
    "spaces after commas": EVENTS.replace(", ", "~").replace(",", ", ").replace("~", ", "),
    "comma ends each line": EVENTS.replace("\n", ",\n"),
    "header in words": lines("Request ID,User ID ,ITEM_ID,Timestamp,Clicked,Amount,Business", *ROWS),
    "warehouse names": lines("req_id,UID,poi_id,ts,is_click,gmv,biz_line", *ROWS),
    "columns and rows reversed": FRAME.iloc[::-1, ::-1].to_csv(index=False),
    "pandas' index": FRAME.to_csv(),
    "true and false": FRAME.assign(clicked=["TRUE", "False", "true"]).to_csv(index=False),
    "float labels": FRAME.assign(clicked=[1.0, 0.0, 1.0]).to_csv(index=False),
    "hive's null": FRAME.to_csv(index=False, na_rep="\\N"),
    "separate accents": EVENTS.replace("é", "e\u0301"),
    "delivered twice": lines(HEADER, *ROWS, ROWS[0]),
    "gzip": ("events.CSV.gz", gzip.compress(EVENTS.encode())),
    "bzip2": ("events.csv.bz2", bz2.compress(EVENTS.encode())),
    "xz": ("events.csv.xz", lzma.compress(EVENTS.encode())),
    "zstd": ("events.csv.zst", pa.compress(EVENTS.encode(), "zstd", asbytes=True)),
    "json lines": ("events.jsonl", FRAME.to_json(orient="records", lines=True)),
    "json array": ("events.json", FRAME.to_json(orient="records", indent=2)),
    "parquet": ("it's [1]*.parquet", FRAME.assign(timestamp=pd.to_datetime(FRAME.timestamp)).to_parquet()),
}


def test_every_way_of_saving_gives_the_same_log(typed):
    log = ingest(typed(EVENTS))
    assert log.before(log.end).db.sql("select user_id, item_id, clicked, amount, business from events").fetchall() == [
        ("007", "1234567890123456789", True, 1250.5, "Café Zoë"),
        ("NA", "0042", False, None, 'a, "b" c'),
        ("7", "s3", True, 8.0, "弁当"),
    ]
    assert [name for name, saved in SAVED.items() if ingest(typed(saved)).fingerprint != log.fingerprint] == []


@pytest.mark.parametrize("pattern", ["log", "log/*/*.csv", "log/business=*"])
def test_a_partitioned_folder_is_one_table_with_its_keys_as_columns(ask, tmp_path, pattern):
    for business, text in {
        "food": "user_id,item_id,ts\nu,a,1772400000",
        "a%2Fb": "ts;item_id;user_id\n1772400001;b;v",
    }.items():
        folder = tmp_path / "log" / f"business={business}"
        folder.mkdir(parents=True)
        (folder / "part-0.csv").write_text(text)
        (folder / "part-1.csv").touch()
        (folder / "_SUCCESS").write_text("done")
    assert ask("select user_id, business from events", tmp_path / pattern) == [("u", "food"), ("v", "a/b")]


@pytest.mark.parametrize(("encoding", "name"), [("gbk", "麻辣烫"), ("shift_jis", "ﾗｰﾒﾝ①表")])
def test_undecodable_text_names_its_line_and_the_setting_that_reads_it(ask, encoding, name):
    items = f"item_id,name\nb,tea\na,{name}\n".encode(encoding.replace("shift_jis", "cp932"))
    with pytest.raises(TiffinError, match=r"items.csv, line 3: .*items\.encoding"):
        ask("from items", items=items)
    assert ask("select name from items", items=items, tables={"items": {"encoding": encoding}}) == [(name,), ("tea",)]


def test_the_hosts_zone_and_locale_change_nothing(typed):
    events = EVENTS.replace("03-02", "01-01")
    here, there = (typed(events, timezone="Asia/Tokyo") for _ in range(2))
    script = (
        "import sys, tiffin.data as d, tiffin.workspace as w; print(d.ingest(w.Workspace(sys.argv[1])).fingerprint)"
    )
    host = {"TZ": "America/New_York", "LC_ALL": "C", "LANGUAGE": "th", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.check_output([sys.executable, "-c", script, there.root], env=os.environ | host, text=True)
    assert printed.strip() == ingest(here).fingerprint


def test_a_json_key_that_first_comes_late_is_read(ask):
    rows = [{"user_id": 7, "item_id": 1234567890123456789, "timestamp": 1772400000 + n} for n in range(25_000)]
    rows[-1]["amount"] = 2.5
    events = ("events.jsonl", "\n".join(map(json.dumps, rows)))
    assert ask("select max(item_id), sum(amount) from events", events) == [("1234567890123456789", 2.5)]
