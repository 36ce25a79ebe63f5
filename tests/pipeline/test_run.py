"""The main job, through the commands that users type."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.conftest import copy_of, make_city
from tiffin.cli import app
from tiffin.errors import TiffinError
from tiffin.pipeline.fit import fit
from tiffin.pipeline.run import run
from tiffin.pipeline.train_ranker import train_ranker
from tiffin.stores import read_view, views


def tiffin(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_the_report_gives_the_lift_and_says_that_the_data_is_simulated(released):
    report = tiffin("-C", released.root, "report")
    assert report["lift"]["low"] <= report["lift"]["gauc"] <= report["lift"]["high"]
    assert report["gauc"] - report["baseline_gauc"] == pytest.approx(report["lift"]["gauc"])
    assert report["simulated"]
    assert "Simulated data" in Path(report["html"]).read_text()
    assert list(report["periods"].values()) == sorted(set(report["periods"].values()))


def test_a_second_run_redoes_nothing(released, tmp_path):
    workspace = copy_of(released, tmp_path / "moved")
    before = tiffin("status", "-C", workspace.root)
    assert tiffin("run", "-C", workspace.root)["release"] == before["live"]
    assert tiffin("status", "-C", workspace.root) == before


def test_a_moved_workspace_scores_the_same_and_recommends(released, tmp_path):
    moved = copy_of(released, tmp_path / "another place")
    requests, queries = moved.root / "data" / "requests.csv", moved.root / "data" / "queries.csv"
    for name, workspace in {"before": released, "after": moved}.items():
        tiffin("score", "-C", workspace.root, "--requests", requests, "--out", tmp_path / f"{name}.csv")
    tiffin("recommend", "-C", moved.root, "--queries", queries, "--out", tmp_path / "top.csv", "-k", 3)

    asked, scores = pd.read_csv(requests, dtype=str), pd.read_csv(tmp_path / "after.csv", dtype=str)
    assert scores.equals(pd.read_csv(tmp_path / "before.csv", dtype=str))
    assert scores[asked.columns].equals(asked)
    assert np.allclose(scores.ctcvr.astype(float), scores.ctr.astype(float) * scores.cvr.astype(float), atol=1e-6)
    top = pd.read_csv(tmp_path / "top.csv", dtype=str)
    assert len(top) == 3 * len(pd.read_csv(queries))
    assert len(top.merge(pd.read_csv(moved.root / "data" / "items.csv", dtype=str))) == len(top)


def test_feasts_own_commands_serve_the_published_vectors_exactly(released, tmp_path):
    from feast import FeatureStore

    workspace = copy_of(released, tmp_path / "copy")
    shutil.rmtree(workspace.feature_repo / "data")
    for command in (["apply"], ["materialize", "2000-01-01T00:00:00", "2030-01-01T00:00:00"]):
        subprocess.run([Path(sys.executable).with_name("feast"), *command], cwd=workspace.feature_repo, check=True)

    store, space = FeatureStore(str(workspace.feature_repo)), workspace.space()
    for view in views(space):
        published = read_view(space, view).slice(0, 50).to_pydict()
        keys = {name: published[name] for name in store.get_feature_view(f"{view}_{space.name}").join_keys}
        features = [f"{view}_{space.name}:{name}" for name in published.keys() - keys]
        assert store.get_online_features(features, keys).to_dict() == published, view


def test_a_space_fitted_on_the_whole_log_leaves_no_rows_for_a_ranker(tmp_path):
    workspace = make_city(tmp_path)
    fit(workspace, only=[])
    with pytest.raises(TiffinError, match=r"no rows are left.*--until"):
        train_ranker(workspace)


def test_a_log_too_short_to_split_publishes_nothing(make_workspace):
    events = pd.DataFrame({"user_id": list("abcdef") * 20, "item_id": "x", "timestamp": pd.Timestamp("2026-01-01")})
    workspace = make_workspace(events, pd.DataFrame({"item_id": ["x"]}))
    with pytest.raises(TiffinError, match="too short to split"):
        run(workspace)
    assert not workspace.spaces()


def test_a_missing_model_is_named_and_publishes_nothing(tmp_path, models):
    workspace = make_city(tmp_path, models=models | {"language": str(tmp_path / "no-such-model")})
    with pytest.raises(TiffinError, match="no-such-model"):
        run(workspace)
    assert not workspace.spaces()
    assert not list(workspace.state.glob("spaces/*/features"))


def test_the_command_line_starts_without_any_heavy_library():
    heavy = "{'duckdb', 'feast', 'numpy', 'pyarrow', 'tensorflow', 'torch'}"
    subprocess.run([sys.executable, "-c", f"import sys, tiffin.cli; assert not {heavy} & {{*sys.modules}}"], check=True)
