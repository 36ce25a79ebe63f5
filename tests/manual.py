"""Run the manual's shell and Python blocks as written, with the `tiffin` that is on the PATH.

The README's blocks make the workspace `shop` from a small simulated export. Each other page then runs, top to bottom
in one shell, inside its own copy of it. A comment on the line before a block changes what is done with it:

    <!-- not run: the reason -->
    <!-- saved as: messages.jsonl -->
"""

import argparse
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from markdown_it import MarkdownIt

from tests.conftest import copy_of
from tests.kafka_mock import kafka_settings, mock_cluster
from tests.live import configured
from tiffin.examples import takeout
from tiffin.workspace import Workspace

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]

NOT_CODE = ("json", "text", "toml", "yaml")
PAGE_SECONDS = 900


def script_of(page):
    """The page's blocks as one Bash script. Raises ValueError for a block that would be passed over in silence."""
    text, steps = page.read_text(encoding="utf-8"), []
    above = ["", *text.splitlines()]
    for block in MarkdownIt().parse(text):
        if block.type not in ("fence", "code_block"):
            continue
        place, language = f"{page.name}, line {block.map[0] + 1}", block.info.strip()
        marks = dict(re.findall(r"^\s*<!-- (not run|saved as): (\S.*) -->$", above[block.map[0]]))
        if "not run" in marks:
            continue
        if "saved as" in marks:
            step = f"printf %s {shlex.quote(block.content)} > {shlex.quote(marks['saved as'])}"
        elif language == "sh":
            step = block.content
        elif language == "python":
            step = f"python -c {shlex.quote(block.content)}"
        elif language in NOT_CODE:
            continue
        else:
            raise ValueError(
                f"{place}: name the block's language (sh, python, {', '.join(NOT_CODE)}), "
                "or put <!-- not run: the reason --> on the line before it."
            )
        steps += [f"echo {shlex.quote('== ' + place)}", step]
    return "\n".join(steps)


def run_script(name, script, folder):
    """Whether every command succeeded. The output is shown only if not, and nothing is left running."""
    started = time.perf_counter()
    # Pages run side by side, and their data is small.
    env = os.environ | {"OMP_NUM_THREADS": "1", "TF_NUM_INTRAOP_THREADS": "1"}
    with tempfile.TemporaryFile("w+") as log:
        shell = subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True,
        )  # fmt: skip
        with suppress(subprocess.TimeoutExpired):
            shell.wait(PAGE_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        log.seek(0)
        outcome = f"FAILED\n{log.read()}" if shell.wait() else "ok"
    print(f"{name} ({time.perf_counter() - started:.0f} s): {outcome}", flush=True)
    return shell.returncode == 0


def write_export(folder):
    """The files that the manual speaks of as the reader's own."""
    export = folder / "export"
    takeout.simulate(export, users=60, stores=48, days=28)
    (export / "events").mkdir()
    shutil.copy(export / "events.parquet", export / "events")
    (export / "items.csv").rename(export / "stores.csv")
    (export / "events.parquet").rename(folder / "impressions.parquet")
    (export / "requests.csv").rename(folder / "requests.csv")


def make_shop(home):
    """Follow the README, then promote a second release, so that there is one to roll back to."""
    write_export(home)
    (home / ".venv").symlink_to(Path(shutil.which("tiffin")).parents[1])
    script = f"{script_of(README)}\ntiffin train-ranker --seed 1\ntiffin promote --force"
    return run_script(README.name, script, home)


def run_page(page, home):
    with tempfile.TemporaryDirectory(prefix="tiffin-") as scratch, mock_cluster() as (brokers, _):
        workspace = copy_of(Workspace(home / "shop"), Path(scratch) / "shop")
        configured(workspace, kafka=kafka_settings(brokers))
        shutil.copytree(home, workspace.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("shop", ".venv"))
        return run_script(page.name, script_of(page), workspace.root)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("home", type=Path, help="A new folder for the README's workspace, or one from an earlier call.")
    parser.add_argument("pages", nargs="*", type=Path, default=PAGES[1:], help="By default all under docs/.")
    options = parser.parse_args()
    home = options.home.resolve()
    # The ablations take the longest by far, so they start first.
    pages = sorted(filter(script_of, options.pages), key=lambda page: "--ablate" not in script_of(page))
    if not home.exists() and not make_shop(home):
        sys.exit(1)
    with ThreadPoolExecutor(2) as pool:
        passed = list(pool.map(lambda page: run_page(page, home), pages))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
