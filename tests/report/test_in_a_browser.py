"""The report as headless Chromium renders it."""

import base64

import numpy as np
import pytest

import vfl
from tests.report.browser import chromium
from tests.support import fit, made_table

GUEST = "<script>window.ran=1</script>"
HOST = '"><img src=host.png onerror="window.ran=1">'
LABEL = "</title><link rel=stylesheet href=label.css>"
COLUMNS = ["{{ 7 * 7 }} &amp; <!--", "</th></table><iframe src=frame.html>", "W" * 300]
CATEGORIES = ["<svg onload=window.ran=1>", "' autofocus onfocus='window.ran=1"]
CLASSES = ["</style><b>bold", "]]></svg><a href=javascript:1>", "a\u202eb\x1b"]
OWN_TAGS = (
    "html head meta title style body header h1 h2 h3 p nav a main section div dl dt dd ul li bdi "
    "figure figcaption table thead tbody tr th td svg g path polyline circle rect text"
)


def hostile_parties(table):
    guest = table[["id"]].assign(
        **{
            COLUMNS[0]: table.g0,
            COLUMNS[2]: np.array(CATEGORIES)[(table.g1 > 0).astype(int)],
            LABEL: np.array(CLASSES)[np.digitize(table.g0 + table.h0, [-0.6, 0.6])],
        }
    )
    host = table[["id", "h0"]].rename(columns={"h0": COLUMNS[1]})
    return [vfl.Party(GUEST, guest, id="id", label=LABEL), vfl.Party(HOST, host, id="id")]


@pytest.fixture
def tab(tmp_path):
    with chromium(tmp_path / "profile") as opened:
        yield opened


def test_a_report_with_hostile_names_renders_as_text_and_asks_for_nothing(tab, tmp_path):
    table, path = made_table(), tmp_path / "report.html"
    model = fit(hostile_parties(table[:250]), sigmoid="taylor")
    vfl.write_report(model, path, hostile_parties(table[250:]))
    tab.open(path)

    text = tab.value("document.body.innerText")
    for name in [GUEST, HOST, LABEL, *COLUMNS, *CATEGORIES, *CLASSES[:2], r"a\u202eb\x1b"]:
        assert name in text
    assert tab.value("document.title") == f"Model report: {LABEL}"
    every = "[...document.querySelectorAll('*')]"
    assert set(tab.value(f"{every}.map(e => e.localName)")) <= set(OWN_TAGS.split())
    attributes = tab.value(f"{every}.flatMap(e => e.getAttributeNames())")
    assert not [name for name in attributes if name.startswith(("on", "src", "style", "auto"))]
    assert tab.value("[...document.links].every(a => document.querySelector(a.hash))")
    assert [sent["request"]["url"] for sent in tab.seen("Network.requestWillBeSent")] == [
        path.as_uri()
    ]
    assert not tab.seen("Log.entryAdded")  # Such as a refused style sheet or a malformed drawing.

    curves = tab.value(
        "[...document.querySelectorAll('figure > svg .series-0 polyline')]"
        ".map(line => [line.getBoundingClientRect().width, getComputedStyle(line).stroke])"
    )
    assert len(curves) == 4
    assert all(width > 100 and stroke == "rgb(21, 96, 168)" for width, stroke in curves)
    assert base64.b64decode(tab.call("Page.printToPDF")["data"]).startswith(b"%PDF")

    for width in (1000, 360):
        tab.open(path, width)
        assert tab.value("document.documentElement.scrollWidth") <= width

    # Had the escaping failed, the policy would still stop a script and a request.
    path.write_text(path.read_text("utf-8").replace("<main>", f"<main>{GUEST}{HOST}"), "utf-8")
    tab.open(path)
    assert tab.value("document.images.length") == 1
    assert tab.value("window.ran") is None
    refusals = " ".join(entry["entry"]["text"] for entry in tab.seen("Log.entryAdded"))
    assert "host.png" in refusals
    assert "Content Security Policy" in refusals
