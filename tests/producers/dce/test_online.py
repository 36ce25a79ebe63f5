"""Algorithm 1, against Feast's online store and Milvus Lite."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.conftest import make_city
from tests.language_jobs import events_since
from tiffin import clock
from tiffin.data import open_log
from tiffin.features.batch import Batch
from tiffin.features.dce_contexts import CONTEXTS, LEVELS, context_id, exact_context, resolve
from tiffin.features.job import Job
from tiffin.pipeline.fit import fit
from tiffin.producers.dce import encode_contexts
from tiffin.producers.dce.online import CALIBRATION
from tiffin.producers.dce.threshold import MEANINGS, calibrate
from tiffin.stores import HotUpdates, OnlineSource, VectorIndex, read_view


@pytest.fixture(scope="module")
def live(tmp_path_factory, models):
    workspace = make_city(tmp_path_factory.mktemp("live"), models=models)
    space, log = fit(workspace, only=["dce"]), open_log(workspace)
    job = Job(log.before(log.end), space.config, space.folder / "dce", workspace.cache, space.seed)
    rows = {row["context_id"]: row for row in read_view(space, CONTEXTS).to_pylist()}
    exact = [exact_context(key) for key in rows if key.startswith('["exact"')]
    rain = next(context for context in exact if context.weather == "rain" and not context.holiday)
    request = Batch.of(events_since(workspace, log.first)[0][:1]).requests
    with (
        OnlineSource(workspace, space) as source,
        VectorIndex(workspace, space) as index,
        HotUpdates(workspace, space) as hot,
    ):
        yield SimpleNamespace(job=job, rows=rows, rain=rain, request=request, source=source, index=index, hot=hot)


def encode(live, *contexts, job=None):
    return dict(encode_contexts(job or live.job, contexts, live.source, live.index.search))[CONTEXTS]


def with_bounds(live, folder, **bounds):
    """A random sentence model knows no paraphrases, so a test says what counts as alike."""
    shutil.copytree(live.job.folder, folder / "dce")
    (folder / "dce" / CALIBRATION).write_text(json.dumps(bounds))
    return replace(live.job, folder=folder / "dce")


def test_a_context_that_the_log_knows_gets_the_entry_that_a_rebuild_gives(live):
    [row] = encode(live, (live.rain, None)).to_pylist()
    assert row["origin"] == "generated"
    assert all(live.rows[row["context_id"]][name] == row[name] for name in row if name != "origin")


def test_other_weathers_hours_and_areas_never_share_an_entry_however_low_the_threshold(live, tmp_path):
    job = with_bounds(live, tmp_path, threshold=-0.5, borrow_above=-0.5)
    novel = live.rain._replace(weather="rainy")
    others = [
        live.rain._replace(weather="sunny"),
        live.rain._replace(weather=None),
        live.rain._replace(weather="rain 50"),
        live.rain._replace(weather="no rain"),
        novel._replace(area_id=live.rain.area_id + "1"),
        novel._replace(area_id='" or situation != "'),
    ]
    rows = encode(live, *((context, None) for context in others), job=job).to_pylist()
    assert {(row["origin"], row["donor"]) for row in rows} == {("generated", "")}
    for daypart in ("breakfast", "dinner"):
        context = novel._replace(daypart=daypart)
        [row] = encode(live, (context, None), job=job).to_pylist()
        assert row["origin"] == "reused"
        assert exact_context(row["donor"])._replace(weather="rainy") == context
        assert all(row[name] == live.rows[row["donor"]][name] for name in ("vector", "lifts", "snippet"))


def test_the_calibrated_threshold_keeps_unlike_wordings_apart(live):
    rows = encode(live, *((live.rain._replace(weather=weather), None) for weather in ("sun", "snow", "晴", "no rain")))
    assert "reused" not in rows["origin"].to_pylist()


def test_a_related_wording_borrows_a_snippet_and_is_never_a_donor(live, tmp_path):
    job = with_bounds(live, tmp_path, threshold=-0.5, borrow_above=-0.5)
    first, second = (live.rain._replace(weather=weather) for weather in ("heavy rain", "heavy rains"))
    table = encode(live, (first, None), job=job)
    [row] = table.to_pylist()
    assert row["origin"] == "borrowed"
    assert row["lifts"] == live.rows[row["donor"]]["lifts"]
    assert row["vector"] != live.rows[row["donor"]]["vector"]
    before = encode(live, (second, None), job=job)
    live.hot.push(CONTEXTS, table)
    assert encode(live, (second, None), job=job) == before


def test_a_senders_facts_change_an_entrys_snippet_and_vector(live):
    [row] = encode(live, (live.rain, "old news"), (live.rain, "Deliveries take 70 minutes")).to_pylist()
    stored = live.rows[context_id(live.rain)]
    assert (row["origin"], row["lifts"]) == ("facts", stored["lifts"])
    assert row["snippet"].startswith("Deliveries take 70 minutes")
    assert not np.allclose(row["vector"], stored["vector"], atol=0.01)


def test_a_miss_becomes_a_hit_until_its_entry_expires(live):
    context = live.rain._replace(weather="台风 🌀", holiday="x" * 10_000)
    fields = {name: np.array([value], object) for name, value in context._asdict().items()}

    def resolved(hours):
        at = np.array([clock.to_micros(clock.now()) + hours * clock.HOUR])
        return resolve(replace(live.request, timestamp=at, **fields), live.source)

    assert resolved(0).level[0] > 0
    live.hot.push(CONTEXTS, encode(live, (context, None)), expires_at=clock.to_micros(clock.now()) + clock.HOUR)
    assert [list(LEVELS)[resolved(hours).level[0]] for hours in (0, 2)] == ["exact", "area"]


def test_calibration_reports_the_hits_of_a_good_model_and_the_false_hits_of_a_low_threshold():
    meaning = {text: number for number, line in enumerate(MEANINGS) for text in line.split(" | ")}

    def embed(texts):
        return np.c_[np.eye(len(MEANINGS))[[meaning[text] for text in texts]] * 0.6, np.full(len(texts), 0.8)]

    calibrated = calibrate(embed, None)
    assert 0.64 < calibrated["threshold"] < 0.7
    assert calibrated["false_hit_rate"] == 0 < 0.5 < calibrated["paraphrase_hit_rate"]
    assert calibrate(embed, 0.5)["false_hit_rate"] > 0.3
