"""The report's layout, measured in a browser."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from spformer_mm.indexing.palette import build_default_palette
from spformer_mm.visualization.comparison import draw_comparison
from spformer_mm.visualization.report import render_report

from .test_advice import build_scores

BROWSER_NAMES = ('chromium', 'chromium-browser', 'google-chrome', 'chrome')
BROWSER = next(filter(None, map(shutil.which, BROWSER_NAMES)), None)
FLAGS = (
    '--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking '
    '--disable-component-update --disable-sync --hide-scrollbars --dump-dom'
)
WIDTHS = (390, 1280)
AWKWARD_NAMES = ['W' * 120, 'person, individual, someone, ' * 5, '<b>"$a&b$"', 'طريق 1', '道路']
# Each width is a frame, because a headless window cannot be narrower than 500 pixels.
SCRIPT = """
onload = () => document.body.textContent = JSON.stringify(Array.from(frames, frame => {
  const page = frame.document;
  const getBoxes = query => [...page.querySelectorAll(query)].map(e => e.getBoundingClientRect());
  page.querySelector('.scroll').scrollLeft = 1e4;
  return {
    page_width: page.documentElement.scrollWidth,
    scores: getBoxes('.classes .score'),
    class_names: getBoxes('.classes tbody th'),
    matrix_names: getBoxes('.matrix tbody th'),
    panels: getBoxes('.panels img'),
    plots: getBoxes('.plots img'),
    clipped_count: [...page.querySelectorAll('.classes tbody :is(th, td)')]
      .filter(e => e.scrollWidth > e.clientWidth + 1).length,
    broken_count: [...page.images].filter(image => !image.naturalWidth).length,
  };
}));
"""


def render_large_report():
    rng, palette = np.random.default_rng(0), build_default_palette(150)
    names = AWKWARD_NAMES + [f'class {label}' for label in range(5, 150)]
    images = [
        {(k, k): k + 1 for k in range(145)} | {(k, int(rng.integers(9))): 9 for k in range(145)}
        for _ in range(3)
    ]
    history = {'training loss': [[1, 2], [9, 1]], 'validation mIoU of a sample': [[1, 5], [9, 50]]}
    training = dict(labeled=20210, seen=900, classes=[dict(labeled=11588, seen=512)] * 150)
    scores = build_scores(images, names, history=history, training=training)
    masks = rng.integers(8, size=(2, 4, 6)).repeat(80, 1).repeat(80, 2)
    example = draw_comparison(np.full((320, 480, 3), 128, np.uint8), *masks, names, palette)
    return render_report(names[0], [], scores, palette, {'Examples': [(names[0], example)]})


@pytest.mark.skipif(not BROWSER, reason='needs Chromium or Chrome on PATH')
def test_report_is_readable_on_phone_and_desktop():
    source = html.escape(render_large_report().decode())
    frames = ''.join(f'<iframe width={width} srcdoc="{source}"></iframe>' for width in WIDTHS)
    path = Path('frames.html').absolute()
    path.write_text(f'<meta charset="utf-8"><script>{SCRIPT}</script>{frames}', 'utf-8')
    flags = [*FLAGS.split(), f'--user-data-dir={path.with_name("profile")}']
    if hasattr(os, 'geteuid') and os.geteuid() == 0:
        flags.append('--no-sandbox')  # Chromium does not start as root without it.
    output = subprocess.check_output([BROWSER, *flags, path.as_uri()], text=True, timeout=120)
    layouts = json.loads(re.search('<body>(.*)</body>', output)[1])
    for width, layout in zip(WIDTHS, layouts, strict=True):
        assert layout['page_width'] == width
        assert layout['clipped_count'] == layout['broken_count'] == 0
        for key, count, min_width in (
            ('scores', 150, 80),
            ('class_names', 150, 100),
            ('matrix_names', 30, 40),
            ('panels', 4, 230),
            ('plots', 2, 350),
        ):
            assert len(layout[key]) == count, key
            for box in layout[key]:
                assert box['left'] >= 0 and box['right'] <= width, (key, width)
                assert box['width'] >= min_width, (key, width)
        assert max(box['width'] for box in layout['matrix_names']) < 0.4 * width
