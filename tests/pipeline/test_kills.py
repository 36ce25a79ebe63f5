"""The main job and a refresh, killed for real."""

import os
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

from tests.conftest import make_city
from tiffin.pipeline.report import report
from tiffin.pipeline.run import run
from tiffin.stores import read_view, views


def kill_when(workspace, pattern):
    """Start `tiffin run`, and kill it as soon as a file that matches `pattern` exists."""
    command = [sys.executable, "-m", "tiffin", "run", "-C", workspace.root]
    with subprocess.Popen(command, start_new_session=True) as process:
        while not any(workspace.state.glob(pattern)):
            assert process.poll() is None, f"the run ended before it made {pattern}"
            time.sleep(0.005)
        os.killpg(process.pid, signal.SIGKILL)


def test_a_run_killed_at_each_stage_ends_as_an_unbroken_one(released, quick, tmp_path):
    workspace = make_city(tmp_path, **quick)
    for sign_of_the_stage in ("spaces/*/mbgr/*", "spaces/*/features/*/*.parquet"):
        kill_when(workspace, sign_of_the_stage)
        assert not workspace.spaces()
    kill_when(workspace, "releases/*/models/.*.draft")
    assert not workspace.releases()
    assert workspace.live() is None

    resumed, unbroken = run(workspace), report(released)
    assert resumed.gauc == pytest.approx(unbroken.gauc, abs=2e-3)
    cutoffs = [[snapshot.data_until for snapshot in each.space().snapshots()] for each in (workspace, released)]
    assert cutoffs[0] == cutoffs[1]
    for view in views(released.space()):
        pd.testing.assert_frame_equal(*(read_view(each.space(), view).to_pandas() for each in (workspace, released)))
