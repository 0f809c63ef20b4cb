"""The report in real Chromium, with every part that it can have and a hostile name in each."""

import contextlib
import dataclasses
import os
import shutil
import time

import pytest

from tests.browser import Browser
from tests.launch.reports import MANIFEST, make_run, measured, page_of, private_run, repeat

HOSTILE = '"></title></style><script>window.ran=1</script><img src=x onerror="window.ran=1">'
LONG = "W" * 120

#: For each chart, the boxes of its frame and of all that it draws, as left, top, right and bottom.
CHARTS = """[...document.querySelectorAll('.plot, .strips')].map(card => {
    const box = e => ['left', 'top', 'right', 'bottom'].map(k => e.getBoundingClientRect()[k]);
    const drawn = [...card.querySelectorAll('.curve, .band, circle, .mark, .dot, text')];
    return [box(card), drawn.map(box)];
})"""
#: What sticks out of its card, or of its own box, other than in a table that scrolls.
SPILLED = """[...document.querySelectorAll('.card, .cells > *, .who, h1, .caution')]
    .filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.outerHTML.slice(0, 200))"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    while os.path.exists(os.environ.get("FEDBEAM_INSTALLING_CHROMIUM", "")):  # See .ci/run.
        time.sleep(1)
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH; on Debian, apt-get install chromium")
    with contextlib.closing(Browser(executable, tmp_path_factory.mktemp("profile"))) as found:
        yield found


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    changes = {
        "config": {**MANIFEST.config, "client": {"column": HOSTILE}},
        "features": dict.fromkeys((HOSTILE, LONG), MANIFEST.features["plan"]),
        "label": MANIFEST.label.model_copy(update={"column": HOSTILE}),
        "counters": {HOSTILE: 5},
        "warnings": [HOSTILE + LONG],
    }
    manifest = MANIFEST.model_copy(update=changes)
    runs = [make_run("central", name=LONG, loss=0.3, auc=0.9, **{HOSTILE: 1.0})]
    for seed, auc in enumerate((0.84, 0.86, 0.87)):
        runs.append(repeat(make_run("federated", name=HOSTILE, loss=0.4, auc=auc), seed))
    for epsilon in (0.1, 8):
        run = private_run(epsilon=epsilon, unit=HOSTILE)
        config = {"federated": {"privacy": {"epsilon": epsilon}, HOSTILE: LONG}}
        runs.append(dataclasses.replace(run, name=f"private {epsilon}", config=config))
    runs = [measured(dataclasses.replace(run, manifest=manifest)) for run in runs]
    for run in runs:
        run.rows[0]["test/auc"] = run.rows[1]["test/auc"] ** 2
        run.baselines["clients"]["names"] = [HOSTILE, LONG, "c", "d"]
        run.inspection["rejections"][0] |= {"reason": HOSTILE, "file": LONG}
    path = tmp_path_factory.mktemp("report") / "report.html"
    path.write_text(page_of(*runs), encoding="utf-8")
    return path


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (700, "dark"), (360, "light")])
def test_it_draws_fits_and_keeps_to_itself(browser, report, width, scheme):
    browser.open(report, width, scheme)
    browser.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")

    assert browser.evaluate("[innerWidth, document.documentElement.scrollWidth]") == [width] * 2
    assert browser.evaluate(SPILLED) == []
    charts = browser.evaluate(CHARTS)
    assert len(charts) >= 9
    for (left, top, right, bottom), drawn in charts:
        assert right - left > 280 and drawn
        assert all(left <= a <= c <= right and top <= b <= d <= bottom for a, b, c, d in drawn)
    band = browser.evaluate("document.querySelector('.band').getBoundingClientRect().toJSON()")
    assert band["width"] > 50 and band["height"] > 50
    strokes = "[...document.querySelectorAll('.curve')].map(e => getComputedStyle(e).stroke)"
    assert len(set(browser.evaluate(strokes)) - {"none"}) == 4

    requests = [event["request"]["url"] for event in browser.heard("Network.requestWillBeSent")]
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    for complaint in ("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown"):
        assert browser.heard(complaint) == []

    assert browser.evaluate("[window.ran, document.querySelector('script, img')]") == [None] * 2
    assert HOSTILE in browser.evaluate("document.title")
    sections = browser.evaluate("[...document.querySelectorAll('section')].map(e => e.innerText)")
    assert len(sections) == 7 and all(HOSTILE in text for text in sections)


def test_a_page_that_fetches_or_fails_would_be_noticed(browser, tmp_path):
    (page := tmp_path / "bad.html").write_text("<img src=absent.png><script>throw 1</script>")
    browser.open(page, 800)
    assert len(browser.heard("Network.requestWillBeSent")) == 2
    assert browser.heard("Runtime.exceptionThrown") and browser.heard("Log.entryAdded")
