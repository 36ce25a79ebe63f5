"""Time and memory of `tiffin check` on a generated log, beside one DuckDB query that validates nothing.

make bench NAME=check [ARGS="--rows 10000000"]
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import duckdb

from benchmarks.measure import TIFFIN, measure
from tiffin.pipeline.init import init

USERS, ITEMS = 500_000, 50_000
COUNTS = ("events", "clicks", "users", "items")

BASELINE = """
import duckdb, sys
query = "select count(*), sum(clicked), count(distinct user_id), count(distinct item_id) from query_table(?)"
print(list(duckdb.execute(query, [sys.argv[1]]).fetchone()))
"""


def write_log(folder: Path, rows: int) -> None:
    """Ten impressions to a request, over 90 days, with local times that have no offset."""
    with duckdb.connect(config={"memory_limit": "500MB"}) as db:
        log = db.sql(f"""
            select 'req-' || request as request_id, 'user-' || hash(request) % {USERS} as user_id,
                   'store-' || (hash(request, 1) % {ITEMS} + row) % {ITEMS} as item_id,
                   timestamp '2026-01-01' + to_seconds(row * 90 * 86400 // {rows} // 10 * 10) as timestamp,
                   (hash(row) % 10 = 0)::int as clicked, (hash(row) % 40 = 0)::int as converted,
                   round(35.5 + hash(request, 2) % 40000 / 1e5, 5) as lat,
                   round(139.5 + hash(request, 3) % 40000 / 1e5, 5) as lon
            from (select row, row // 10 as request from range({rows}) as numbers(row))
        """)
        log.write_csv(str(folder / "events.csv"))
        log.write_parquet(str(folder / "events.parquet"))
        items = db.sql(f"select 'store-' || n as item_id, 'line-' || n % 4 as business from range({ITEMS}) as t(n)")
        items.write_csv(str(folder / "items.csv"))


def compare(events: Path) -> dict[str, float]:
    workspace = init(events.parent / events.suffix[1:], events, events.with_name("items.csv"), timezone="Asia/Tokyo")
    baseline = measure([sys.executable, "-c", BASELINE, events])
    check = measure([TIFFIN, "check", "-C", workspace.root, "--json"])
    found = json.loads(check.output)
    if [found[name] for name in COUNTS] != json.loads(baseline.output.splitlines()[-1]):
        raise SystemExit(f"The counts differ: {check.output} {baseline.output}")
    return {
        "file_mb": round(events.stat().st_size / 1e6),
        "seconds": round(check.seconds, 1),
        "peak_gb": round(check.peak_gb, 2),
        "baseline_seconds": round(baseline.seconds, 1),
        "baseline_peak_gb": round(baseline.peak_gb, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        write_log(Path(scratch), rows)
        results = {kind: compare(Path(scratch) / f"events.{kind}") for kind in ("csv", "parquet")}
    print(json.dumps({"rows": rows, **results}))


if __name__ == "__main__":
    main()
