import base64
import html
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import efface
from tests.data import noise, two_classes

pytestmark = pytest.mark.light_audit

HOSTILE = "<script>document.title='run'</script>"
ODD = "=1+1 $\\x$ [b]\x1b"


@pytest.fixture(scope="module")
def reports(erasers):
    X, z, y = two_classes(120, seed=1)
    z, y = np.where(z == "a", HOSTILE, "_日本"), np.where(y, HOSTILE, ODD)
    vectors = efface.words.WordVectors(["he", "she", HOSTILE, "\udcff", *map(str, range(40))], noise(44))
    return {
        "audit": efface.audit(X, sensitive_features=z, y=y, eraser=erasers["shield"], name=HOSTILE),
        "comparison": efface.compare(
            X, sensitive_features=z, methods={HOSTILE: efface.LEACE()}, seeds=1, quick=True
        ),
        "words": efface.words.audit(vectors, vectors, professions=list("0123")),
    }


@pytest.mark.parametrize("kind", ["audit", "comparison", "words"])
def test_page_in_a_browser(reports, kind, tmp_path):
    browser_path = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if browser_path is None:
        pytest.skip("no Chromium")
    from playwright.sync_api import sync_playwright

    reports[kind].save(path := tmp_path / "report.html")
    problems, requests = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser_path).new_page(
            viewport={"width": 375, "height": 700}
        )
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert HOSTILE in page.inner_text("body")
        assert page.evaluate("document.scripts.length") == 0
        assert page.evaluate(
            "document.images.length > 0 && [...document.images].every(i => i.naturalWidth > 0)"
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def test_labels_stay_text_in_plots_and_in_the_terminal(reports, here):
    reports["audit"].save("r.html")
    pictures = re.findall(r"svg\+xml;base64,([^\"]+)", (here / "r.html").read_text())
    elements = [
        element
        for picture in pictures
        for element in ElementTree.fromstring(base64.b64decode(picture)).iter()
    ]
    assert not any(element.tag.endswith("script") for element in elements)
    assert all(
        any(text in (element.text or "") for element in elements) for text in ("<script>", "$\\x$", "_日本")
    )
    assert HOSTILE in str(reports["audit"])


def test_curve_follows_the_rounds(erasers):
    X, z, y = two_classes(300, seed=1)
    curve = efface.audit(X, sensitive_features=z, y=y, eraser=erasers["igbp"]).curve
    assert (curve[0].rounds, curve[0].neighbours, curve[-1].rounds) == (0, 100, 10)
    assert curve[0].leakage > 90 > 75 > curve[-1].leakage


def test_notebook_shows_the_page_in_a_frame_that_runs_nothing(reports):
    frame = reports["comparison"]._repr_html_()
    assert frame.startswith("<iframe sandbox ")
    assert frame.count("<") == 2
    assert "Erasers of the attribute" in html.unescape(frame)
