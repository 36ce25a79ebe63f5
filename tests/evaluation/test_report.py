from datetime import UTC, datetime
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from tiffin.config import parse_config
from tiffin.evaluation.advice import family_advice, overall_advice
from tiffin.evaluation.comparison import Comparison
from tiffin.evaluation.metrics import Lift
from tiffin.evaluation.page import render
from tiffin.evaluation.report import Cost, compile_report
from tiffin.workspace import Release, Space

GAIN, NOTHING, LOSS = Lift(0.02, 0.01, 0.03, 99), Lift(0.001, -0.01, 0.01, 99), Lift(-0.02, -0.03, -0.01, 99)


def predictions(skill, business="shop", rows=2000):
    """Each variant sees the true logit with its own `skill`, and noise."""
    rng = np.random.default_rng(0)
    truth = rng.normal(size=rows)
    clicked = rng.random(rows) < expit(2 * truth)
    table = pd.DataFrame(
        {
            "user_id": rng.integers(60, size=rows).astype(str),
            "business": np.array(["food", business], object)[rng.integers(2, size=rows)],
            "clicked": clicked,
            "converted": pd.Series(clicked & (rng.random(rows) < 0.5)).where(rng.random(rows) < 0.9),
            "baseline_score": np.where(rng.random(rows) < 0.5, rng.random(rows), np.nan),
            **{name: rng.random(rows) < 0.3 for name in ("repeat", "cold_user", "cold_item")},
        }
    )
    noise = rng.normal(size=rows)
    scores = {variant: expit(weight * truth + noise) for variant, weight in skill.items()}
    return {variant: table.assign(ctr=ctr, cvr=0.5, ctcvr=ctr / 2) for variant, ctr in scores.items()}


def report_on(tables, simulated=False):
    inputs = {"timezone": "UTC", "events": {"path": "e.csv"}, "items": {"path": "i.csv"}, "simulated": simulated}
    time = datetime(2026, 1, 1, tzinfo=UTC)
    shared = {"path": Path("record.json"), "seed": 0, "config": parse_config(inputs, Path())}
    space = Space(**shared, name="s", trained_until=time, families=("counts",), diagnostics={}, seconds={})
    release = Release(**shared, name="r", space="s", validation_from=time, test_from=time, test_until=time)
    return compile_report(Comparison(tables), release, space, {"counts": Cost(1, 2, 3)}, sampled=False)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_the_report_credits_the_family_that_carries_the_signal():
    report = report_on(predictions({"full": 2, "no_embeddings": 0.5, "no_mbgr": 0.5, "no_dce": 2, "shuffled": 0.5}))
    assert report.lift.low > 0
    assert report.lift.gauc == pytest.approx(report.gauc - report.baseline_gauc)
    assert report.lift_over_baseline_score.low > report.lift.high
    assert report.advice["mbgr"].startswith("Keep it")
    assert report.advice["dce"].startswith("No measurable gain")


def test_cvr_is_measured_on_clicks_whose_outcome_is_known():
    tables = predictions({"full": 2, "no_embeddings": 1})
    rows, tasks = tables["full"], report_on(tables).rankers["full"].tasks
    assert tasks["cvr"].rows == (rows.clicked & rows.converted.notna()).sum()
    assert tasks["ctcvr"].rows == tasks["cvr"].rows + (~rows.clicked).sum()


@pytest.mark.parametrize(
    ("lift", "over_shuffled", "start"),
    [
        (GAIN, None, "Worth an A/B test"),
        (GAIN, GAIN, "Worth an A/B test"),
        (GAIN, NOTHING, "No measurable gain"),
        (NOTHING, None, "No measurable gain"),
        (LOSS, None, "Do not ship"),
        (Lift(0.3, np.nan, np.nan, 2), None, "No verdict"),
    ],
)
def test_only_an_interval_above_zero_is_called_a_gain(lift, over_shuffled, start):
    assert overall_advice(lift, over_shuffled).startswith(start)


def test_a_redundant_family_is_told_from_a_useless_one():
    assert family_advice(NOTHING, alone=GAIN).startswith("Optional")
    assert family_advice(NOTHING, alone=NOTHING).startswith("No measurable gain")


@settings(max_examples=8)
@given(st.text(min_size=1))
def test_users_text_stays_text_on_a_page_that_loads_nothing(text):
    business = f"<script src=x>{{{{ 1 }}}}&amp;麻辣烫{text}"
    page = Page(render(report_on(predictions({"full": 2, "no_embeddings": 1}, business, rows=100))))
    assert business in page.text
    assert "script" not in page.tags
    assert not {"src", "href"} & page.attributes


def test_simulated_results_are_labelled():
    tables = predictions({"full": 2, "no_embeddings": 1}, rows=100)
    assert "Simulated data" in render(report_on(tables, simulated=True))
    assert "Simulated data" not in render(report_on(tables))
