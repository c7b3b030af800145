import shutil
from contextlib import contextmanager

import numpy as np
import pytest

from amean.inference.batch import Batch


def make_batch(count, classes=("cat", "dog", "fox")):
    labels = np.arange(count) % len(classes)
    return Batch(
        classes=list(classes),
        names=[f"site/{'ab'[row % 2]}/{row}.png" for row in range(count)],
        labels=labels,
        confidence=np.random.default_rng(0).uniform(0.5, 1, count),
        source_only_labels=labels,
        sub_targets=np.zeros(count, int),
        is_rejected=np.zeros(count, bool),
        unknown_groups=[],
        is_calibrated=True,
        has_partition=False,
        model_summary="",
    )


@contextmanager
def launch_browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@contextmanager
def open_context(browser):
    """A 1280 x 720 window whose clock only `advance_clock` advances."""
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 720}) as context:
        context.set_default_timeout(10_000)
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("dialog", lambda dialog: errors.append(dialog.message))
        context.add_init_script("window.testTime = 0; performance.now = () => window.testTime")
        yield context
    assert not errors


def open_page(context, file, start=True):
    page = context.new_page()
    page.goto(file.resolve().as_uri())
    if start:
        page.keyboard.press("Enter")
    return page


def advance_clock(page):
    page.evaluate("window.testTime += 1000")


def press_keys(page, *keys):
    for key in keys:
        advance_clock(page)
        page.keyboard.press(key)


def save_labels(page, file):
    advance_clock(page)
    with page.expect_download() as download:
        page.click("#review-save")
    download.value.save_as(file)
    return file
