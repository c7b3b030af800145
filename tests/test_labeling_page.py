"""The page's verdict, and its labelling tool in a browser."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from amean.evaluation.sample import score_sample
from amean.inference.summary import Summary
from amean.reporting.adaptation import AdaptationReportData, write_adaptation_page
from amean.reporting.labeling_tool import LabelingData
from amean.reporting.thumbnails import Thumbnails
from amean.reporting.verdict import build_target_verdict
from amean.uncertainty.acceptance import Certificate
from amean.uncertainty.accuracy import AccuracyEstimate
from tests.helpers import read_csv
from tests.result_helpers import (
    advance_clock,
    launch_browser,
    make_batch,
    open_context,
    open_page,
    press_keys,
    save_labels,
)

CLASSES = ["=1+1", '</script><script>alert("x")', "neutrophil"]
SUMMARY = Summary(
    image_count=600,
    unknown_count=0,
    estimate=AccuracyEstimate(32, 9, 64),
    sub_target_estimates={},
    sub_target_sizes={},
    score=None,
    drift=None,
)


def write_report(classes=CLASSES, has_images=True, scoring_labels=None):
    def load_pixels(index, size):
        return np.full((size, size, 3), 8 * index, np.uint8) if has_images else None

    digests = np.arange(24).astype("S")
    labeling = LabelingData(
        source_classes=classes,
        examples=[[20, 21]] * len(classes),
        review_rows=list(range(6)),
        sample_rows=list(range(6, 12)),
        train_labels={12: classes[0]},
        scoring_labels=scoring_labels or {},
        digests=digests,
        files=[""] * 24,
        commands={"review": "amean update", "sample": "amean evaluate"},
    )
    data = AdaptationReportData(
        batch=make_batch(20, classes),
        indices=np.arange(20),
        thumbnails=Thumbnails(digests, load_pixels),
        summary=SUMMARY,
        verdict=build_target_verdict(SUMMARY, Path("out"), 6, 6, None),
        notes=["A note that moves the tool down the page."] * 12,
        skipped={},
        labeling=labeling,
    )
    write_adaptation_page(Path("report.html"), data)
    return Path("report.html")


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def context(browser):
    with open_context(browser) as context:
        yield context


@pytest.fixture
def page(context):
    return open_page(context, write_report())


def read_labels(page):
    return [row["label"] for row in read_csv(save_labels(page, "labels.csv"))][-6:]


def test_keys_skip_undo_and_zoom(page):
    press_keys(page, "Enter", "Space", "3", "2", "u", "ArrowRight", "1", "ArrowLeft", "Delete", "z")
    assert page.locator("#review-zoomed").bounding_box()["height"] > 600
    press_keys(page, "z")
    page.reload()
    rows = read_csv(save_labels(page, "labels.csv"))
    assert [row["label"] for row in rows] == ["'=1+1", "'=1+1", "", "neutrophil", "", "", ""]
    assert rows[0] == dict(rows[0], path="site/a/12.png", suggested_label="", new_class="")
    assert page.locator("#review-classes img").count() == 6


def test_a_second_tab_keeps_the_progress_of_the_first(context, page):
    second_page = open_page(context, Path("report.html"))
    press_keys(page, "3", "3")
    press_keys(second_page, "Space", "Space", "2")
    page.get_by_text("Review: 3 of 6").wait_for()
    assert read_labels(page) == ["neutrophil", "neutrophil", CLASSES[1], "", "", ""]


def test_unseen_images_are_never_labelled(context):
    page = open_page(context, write_report(), start=False)
    press_keys(page, "3", "Enter")  # off screen: Enter only scrolls to the image
    assert page.get_by_text("Review: 0 of 6").is_visible()
    for _ in range(4):  # a held key repeats
        advance_clock(page)
        page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    button = page.locator("#review-classes button").nth(2)
    button.hover()
    for click_count in (1, 2):  # a slow double click
        advance_clock(page)
        page.mouse.down(click_count=click_count)
        page.mouse.up(click_count=click_count)
    press_keys(page, "2")
    page.keyboard.press("2")  # before the next image can have been seen
    assert read_labels(page) == ["'=1+1", "neutrophil", CLASSES[1], "", "", ""]


def test_typed_names_become_classes_only_on_request(page):
    def type_name(text, *keys):
        press_keys(page, "/")
        page.keyboard.type(text)
        press_keys(page, *keys)

    type_name("Neutrophil", "Enter")
    type_name("neutro", "Enter")
    assert page.input_value("#review-search") == "neutrophil"
    press_keys(page, "Enter")
    type_name("basophil", "Enter")
    page.click("#review-save")
    assert page.text_content("#review-message").startswith("Not saved yet")
    page.click("#review-add")
    page.reload()
    page.click("#review-start")
    press_keys(page, "4")
    type_name("NEUTROPHIL")  # Save applies typed text
    rows = read_csv(save_labels(page, "labels.csv"))[1:]
    assert [(row["label"], row["new_class"]) for row in rows] == [
        *[("neutrophil", "")] * 2,
        *[("basophil", "true")] * 2,
        ("neutrophil", ""),
        ("", ""),
    ]


def test_the_scoring_sample_has_no_suggestions_and_follows_its_file(context, page):
    page.get_by_role("tab").last.click()
    press_keys(page, "Enter", "3", "3")
    assert page.locator("#review-classes .suggested").count() == 0
    assert page.locator("figure[title='site/a/6.png']").count() == 0
    assert page.text_content("#review-command") == "amean evaluate"
    page = open_page(context, write_report(scoring_labels={7: CLASSES[1]}))
    page.get_by_role("tab").last.click()
    assert read_labels(page) == ["neutrophil", CLASSES[1], "", "", "", ""]


def test_many_classes_without_images(context):
    page = open_page(context, write_report([f"class {i}" for i in range(40)], has_images=False))
    assert "site/a/0.png" in page.text_content("#review-placeholder")
    press_keys(page, "Enter", "1")
    page.get_by_role("button", name="class 39").click()
    assert read_labels(page)[:3] == ["class 0", "class 39", ""]


def make_score(accuracy):
    predicted = (np.arange(100) >= accuracy).astype(int)
    return replace(score_sample(["a", "b"], ["a"] * 100, predicted, predicted), is_random=True)


@pytest.mark.parametrize(
    ("fields", "finding", "command"),
    [
        ({}, "Do not rely on these labels", "amean update 'my out' --train-labels ~/Downloads/"),
        ({"train_label_count": 50}, "9 to 64%", "amean evaluate"),
        ({"is_recognized": False}, "may not have the source's classes", "amean evaluate"),
        ({"estimate": AccuracyEstimate(95, 88, 99)}, "none was checked", "--min-precision 0.95"),
        ({"score": make_score(26)}, "26% of the labels are right", "amean update"),
        ({"score": make_score(96)}, "96% of the labels", "--labels given.csv --min-precision"),
        (
            {
                "score": make_score(96),
                "certificate": Certificate(
                    min_precision=0.97, threshold=None, additional_label_count=60
                ),
            },
            "about 60 more labels",
            "--min-precision 0.97",
        ),
        (
            {
                "score": make_score(96),
                "certificate": Certificate(min_precision=0.95, threshold=0.8, accepted_count=500),
            },
            "500 of 600 images can be accepted",
            "amean predict",
        ),
    ],
)
def test_verdict_gives_one_next_step(fields, finding, command):
    summary = replace(SUMMARY, **fields)
    verdict = build_target_verdict(summary, Path("my out"), 50, 400, Path("given.csv"))
    assert finding in verdict.finding
    assert command in verdict.command
    assert ("32%" in summary.as_text()) == (not fields.keys() & {"score", "estimate"})
