import html
import json
import os
import re
import shutil
import subprocess

import pytest

import tilewright
from benchmarks.neuron_networks import encoder
from support.small_models import two_layers
from tilewright.cli.main import main
from tilewright.report.figures import Figures
from tilewright.report.lanes import lanes_of

HOSTILE = '</title></svg><img src=x onerror="document.title=1">'

# Loads the page in a frame, points at the oddly named layer, and writes down what the browser then shows.
PROBE = """<!doctype html><iframe src="page.html" width="1200" height="900"></iframe><pre></pre><script>
document.querySelector("iframe").onload = (event) => {
    const page = event.target.contentDocument, view = page.defaultView;
    const row = [...page.querySelectorAll("#layers tr")].find((row) => row.textContent.includes("onerror"));
    row.dispatchEvent(new view.Event("pointerover", {bubbles: true}));
    const shapes = [...page.querySelectorAll("svg [data-layer]")];
    document.querySelector("pre").textContent = JSON.stringify({
        opacity: Object.fromEntries(shapes.map((s) => [s.dataset.layer, view.getComputedStyle(s).opacity])),
        layer: row.dataset.layer,
        name: row.cells[0].textContent,
        images: page.images.length,
        background: view.getComputedStyle(page.body).backgroundColor,
        overflows: page.documentElement.scrollWidth > 1200,
    });
};
</script>"""


@pytest.fixture(scope="module", params=["vek280", "trn2"])
def page(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    model = two_layers(names=(HOSTILE, "scores"))
    tilewright.compile(model, target=request.param, batch=8).save(folder / "net.twx")
    assert main(["report", str(folder / "net.twx"), "-o", str(folder / "page.html")]) == 0
    return folder / "page.html"


def test_the_page_stands_alone_and_has_every_part(page):
    text = page.read_text()
    assert ('id="floor-plan"' in text) != ('id="timeline"' in text)
    for part in (
        "Contract kept",
        "Latency, modelled",
        "Bottleneck",
        'id="roofline"',
        'id="usage"',
        "identical",
    ):
        assert part in text
    assert "<img" not in text
    assert not re.search(r'(src|href)="|https?:|url\((?!#)', text)


def test_the_page_agrees_with_itself(page):
    text = page.read_text()
    rows = re.findall(r"<td>[\d.]+ [µnm]s<td>(<?\d+)%", text.partition('id="time"')[2].replace("&lt;", "<"))
    assert len(rows) >= 3 and " bytes</" not in text.partition('id="usage"')[2].partition("</table>")[0]
    assert abs(sum(0 if row == "<1" else int(row) for row in rows) - 100) <= len(rows) / 2
    assert "Estimated by" not in text
    assert ("to or from DDR" in text) == ('id="floor-plan"' in text) != ("to or from HBM" in text)


def test_the_timeline_skips_the_blocks_that_were_only_counted():
    profile = tilewright.load(tilewright.compile(encoder(16, 32, 1, 40), target="inf2", optlevel=1)).profile()
    lanes = lanes_of(profile)
    (gap,) = lanes.gaps
    bars = [bar for lane in lanes.lanes for bar in lane.bars]
    assert gap.end - gap.x < lanes.width / 4 and gap.label.endswith("more iterations")
    assert min(bar.x for bar in bars) < gap.x < gap.end < max(bar.end for bar in bars) <= lanes.width
    assert lanes.ticks[-1] == pytest.approx((lanes.width, profile.latency_us))


@pytest.mark.parametrize(
    ("microseconds", "modelled", "measured"),
    [(0.87654, "880 ns", "876.5 ns"), (43.771, "44 µs", "43.77 µs"), (997, "1.0 ms", "997.0 µs")],
)
def test_a_time_has_no_more_digits_than_its_source_allows(microseconds, modelled, measured):
    assert [Figures(source).time(microseconds) for source in ("model", "hardware")] == [modelled, measured]


@pytest.mark.parametrize("dark", [False, True])
def test_in_a_browser_pointing_marks_a_layer_and_names_stay_text(page, dark, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("needs Chromium")
    probe = page.with_name("probe.html")
    probe.write_text(PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update allow-file-access-from-files dump-dom" + " force-dark-mode" * dark
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}",
        probe.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=180, check=True).stdout
    seen = json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", dom, re.DOTALL)[1]))

    assert seen["opacity"].pop(seen["layer"]) == "1"
    assert set(seen["opacity"].values()) == {"0.2"}
    assert (seen["name"].strip(), seen["images"], seen["overflows"]) == (HOSTILE, 0, False)
    assert (int(re.search(r"\d+", seen["background"])[0]) < 128) == dark
