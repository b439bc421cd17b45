"""The pages in Chromium, with no network."""

import csv
import os
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import mmx
from support import save

pytestmark = pytest.mark.slow
ODD_NAMES = ["<script>alert(1)", "=1+1", "\"'><img src=x onerror=alert(1)>", "a very long name " * 6 + "indeed", "猫"]
PHONE = {"width": 375, "height": 700}
LEAST_FONT = """() => Math.min(...[...document.querySelectorAll('p, td, th, figcaption, small')]
    .map(item => parseFloat(getComputedStyle(item).fontSize)))"""


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if not (program or os.environ.get("CI")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def crowded(config, tmp_path_factory):
    """Two runs on 100 classes, with 10,000 test images."""
    root, rng = tmp_path_factory.mktemp("crowded"), np.random.default_rng(0)
    for name in [*ODD_NAMES, *(f"class {number}" for number in range(100 - len(ODD_NAMES)))]:
        look = rng.integers(0, 100, (6, 6, 3), np.uint8).repeat(4, axis=0).repeat(4, axis=1)
        for split, number in (("train", 6), ("val", 1), ("test", 100)):
            for index in range(number):
                pixels = look + rng.integers(0, 156, (24, 24, 3), np.uint8)
                save(Image.fromarray(pixels), root / "data" / split / name / f"{index}.bmp")
    options = {"data": root / "data", "keep_leaks": True, "cfg_options": {"preprocess.resize": 88}}
    return [mmx.train(config, epochs=epochs, work_dir=root / f"<b>{epochs}", **options).run for epochs in (1, 6)]


def check(browser, path, names=()):
    page, faults = browser.new_context(offline=True, viewport=PHONE).new_page(), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
    page.goto(path.as_uri())
    assert faults == []
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    assert page.evaluate(LEAST_FONT) >= 11
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0) && !document.scripts.length")
    assert set(names) <= set(page.locator("th").all_text_contents())
    assert path.stat().st_size < 10**7
    page.close()


def test_a_classifiers_report(browser, crowded):
    result = mmx.test(crowded[1], explain=True)
    assert result.images == 10_000
    check(browser, result.report, ODD_NAMES)


def test_a_comparison(browser, crowded):
    compared = mmx.compare(*crowded, split="val")
    check(browser, compared.report, [*ODD_NAMES, "<b>6"])
    with compared.class_table.open(encoding="utf-8") as file:
        assert {"'=1+1", "<script>alert(1)"} <= {row["class"] for row in csv.DictReader(file)}


def test_a_data_check(browser, crowded):
    check(browser, mmx.check_data(crowded[0].parent / "data/train").report)


def test_a_detectors_pages(browser, detector, shapes, trained_detector):
    names = dict(zip(("square", "disc"), ODD_NAMES, strict=False))
    run = mmx.train(detector, data=shapes, cfg_options={"data.rename": names}).run
    check(browser, mmx.test(run, show=True).report, ODD_NAMES[:2])
    check(browser, mmx.compare(trained_detector.run, run).report, ODD_NAMES[:2])


def test_a_search(browser, config, stripes):
    check(browser, mmx.tune(config, data=stripes, trials=4, epochs=1, study=ODD_NAMES[0]).report)
