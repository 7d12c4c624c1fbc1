"""The time from a stroke to the new overlay on the page for regions, in a real browser.

    python benchmarks/marking.py [--side 512] [--strokes 20] [--encoder NAME]

It paints generated cells, with a new image after every five strokes. The browser's own clock runs
from the pen's lifting to the frame that shows the overlay. It needs chromium on PATH.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import twinlens
from twinlens.core.settings.values import DEFAULT_ENCODER
from twinlens.jobs.stages.demo_images import write_cells

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from browser import chromium
from marking_pages import add_name, drag, marking, press

STROKES_AN_IMAGE = 5
STOPWATCH = """() => {
  window.seconds = [];
  let lifted = null;
  addEventListener("pointerup", ({ timeStamp }) => (lifted = timeStamp), true);
  new MutationObserver((changes) => {
    const since = lifted;
    if (since === null || !changes.some((each) => each.addedNodes.length)) return;
    lifted = null;
    requestAnimationFrame(() => seconds.push((performance.now() - since) / 1000));
  }).observe(document.querySelector(".leaflet-answer-pane"), { childList: true });
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=512)
    parser.add_argument("--strokes", type=int, default=20)
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    asked = parser.parse_args()
    places = np.random.default_rng(0).uniform(0.1, 0.9, (asked.strokes + 1, 3, 2)) * asked.side
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        write_cells(root := Path(folder), count=12, side=asked.side)
        summary = twinlens.fit(root / "images", out=root / "run", encoder=asked.encoder, steps=0)
        with marking(browser, root / "run", "regions") as page:
            add_name(page, "cell")
            drag(page, *places[0].tolist())  # one class alone has no overlay
            page.evaluate(STOPWATCH)
            for number, stroke in enumerate(places[1:]):
                is_new = number and not number % STROKES_AN_IMAGE
                press(page, *["s"] * bool(is_new), "12"[number % 2])
                drag(page, *stroke.tolist())
                page.wait_for_function("(count) => seconds.length === count", arg=number + 1)
            seconds = page.evaluate("seconds")
    print(f"{summary['hardware']}; {len(seconds)} strokes at {asked.side} px")
    print(f"median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s")
    print(" ".join(f"{each:.2f}" for each in seconds))


if __name__ == "__main__":
    main()
