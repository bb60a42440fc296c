import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch

import spformer_mm
from spformer_mm.checkpoints.serialization import read_checkpoint
from spformer_mm.datasets.directory import FolderDataset
from spformer_mm.indexing.palette import build_default_palette
from spformer_mm.visualization.comparison import add_caption, draw_comparison
from spformer_mm.visualization.report import render_report

from ..support import run
from .test_advice import build_scores

HTML_NAME = '<script>alert("a&b")</script>'


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.sources = set(), [], []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for key, value in attributes if key in ('src', 'href')]

    def handle_data(self, data):
        self.text.append(data)


def test_scores_match_predicted_masks(trained, scenes):
    scores, predictor = spformer_mm.evaluate(trained[1]), spformer_mm.Predictor(trained[1])
    confusion = np.zeros((4, 4), int)
    for image in scores['images']:
        target = cv2.imread(str(scenes / 'annotations/val' / image['name']), 0)
        mask = predictor.segment(scenes / 'images/val' / image['name'])
        np.add.at(confusion, (target, mask), 1)
        ious = [
            ((target == k) & (mask == k)).sum() / ((target == k) | (mask == k)).sum()
            for k in np.unique(target)
        ]
        assert image['score'] == pytest.approx(100 * np.mean(ious), abs=0.01)
    assert scores['confusion'] == confusion.tolist() and len(scores['images']) == 3
    assert np.mean([c['IoU'] for c in scores['classes']]) == pytest.approx(
        scores['summary']['mIoU'], abs=0.02
    )
    assert [step for step, _ in scores['history']['training loss']][-2:] == [50, 100]
    assert not list(Path().iterdir())


@pytest.mark.parametrize('flags', [[], ['--tta']])
def test_report_is_self_contained_and_escapes_names(trained, scenes, flags):
    shutil.copytree(scenes, 'data', ignore=shutil.ignore_patterns('classes.txt'))
    for kind in ('images', 'annotations'):
        Path('data', kind, 'val/0000.png').rename(Path('data', kind, 'val/<img onerror=x>.png'))
    content = read_checkpoint(trained[1])
    meta = content['meta']['dataset_meta']
    meta['classes'] = meta['labels']['classes'] = (HTML_NAME, *meta['classes'][1:])
    torch.save(content, 'named.pth')
    assert run('test', 'named.pth', '--data-root', 'data', *flags, '--report') == 0
    page = ParsedPage('report/report.html')
    assert 'script' not in page.tags and HTML_NAME in page.text
    assert any(text.startswith('<img onerror=x>.png') for text in page.text)
    anchor, *sources = page.sources
    assert anchor == '#advice' and len(sources) == 1 + 3 * 5
    assert all(source.startswith('data:image/') for source in sources)
    assert json.loads(Path('report/metrics.json').read_text())['classes'][0]['name'] == HTML_NAME


def read_page_text(*arguments):
    Path('report.html').write_bytes(render_report(*arguments))
    page = ParsedPage('report.html')
    assert 'script' not in page.tags
    return [item.strip() for item in page.text if item.strip()]


def test_template_escapes_every_string_and_normalizes_confusion():
    scores = build_scores([{(0, 0): 3, (0, 1): 1}], [HTML_NAME] * 2)
    scores |= dict(summary={HTML_NAME: 1}, scoring={'notes': [HTML_NAME]}, advice=[HTML_NAME])
    example = add_caption(np.zeros((8, 8, 3), np.uint8), [HTML_NAME])
    examples = {HTML_NAME: [(HTML_NAME, example)], 'Empty': []}
    text = read_page_text(HTML_NAME, [HTML_NAME], scores, [(1, 2, 3)] * 2, examples)
    assert text.count(HTML_NAME) == 15 and 'Empty' not in text
    expected = ['75.0', '75.0', '100.0', '100.0', '1', HTML_NAME, '(25.0%)']
    assert text[text.index('75.0') :][:10] == [*expected, HTML_NAME, 'not measured', '0']
    assert text[text.index('75') :][:3] == ['75', '25', HTML_NAME]
    assert text[-2:] == ['What to do next', HTML_NAME]


def test_weakest_class_is_first_and_stays_in_confusion_matrix():
    counts = {(k, k): 1000 - k for k in range(1, 149)} | {(k, 1): 1 for k in range(2, 149)}
    counts |= {(149, 149): 1, (149, 7): 6, (149, 8): 3}  # The rarest class is the weakest.
    names = [f'class {k}' for k in range(150)]
    text = read_page_text('title', [], build_scores([counts], names), None, {})
    table, matrix = text[: text.index('Confusion')], text[text.index('Confusion') :]
    assert table[table.index('most often mistaken for') + 1] == 'class 149'
    assert table[table.index('not measured') - 1] == 'class 0'
    assert table.index('not measured') > table.index('class 2')
    header_end = matrix.index('(all others)')
    columns = matrix[matrix.index('class 149') : header_end]
    assert len(columns) == 30 and 'class 7' in columns
    assert matrix[header_end + 1 :][:4] == ['class 149', '10', '60', '30']


@pytest.mark.parametrize('seed', range(10))
def test_error_color_differs_from_class_colors(seed):
    labels = [0, 1, *np.random.default_rng(seed).integers(150, size=seed)]
    palette, image = build_default_palette(150), np.zeros((256, 256, 3), np.uint8)
    target = np.resize(labels, (256, 256))
    result = draw_comparison(image, target, (target == 0).astype(int), list(range(150)), palette)
    color = dict(result.legend)['(wrong)']
    assert (result.panels['errors'] == color[::-1]).all()
    lab = cv2.cvtColor(
        np.float32([[color, *(palette[k] for k in labels)]]) / 255, cv2.COLOR_RGB2Lab
    )[0]
    assert np.linalg.norm(lab[1:] - lab[0], axis=1).min() > 40


def test_scoring_notes_reach_metrics_and_page(trained, monkeypatch):
    scoring = {'scored': 3, 'excluded': {'duplicate': 2}, 'notes': ['Two images are excluded.']}
    metainfo = property(lambda dataset: {**dataset._metainfo, 'scoring': scoring})
    monkeypatch.setattr(FolderDataset, 'metainfo', metainfo)
    assert spformer_mm.evaluate(trained[1], report='report')['scoring'] == scoring
    assert 'Two images are excluded.' in ParsedPage('report/report.html').text
