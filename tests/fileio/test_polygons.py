"""Polygons against each format's own fill rule, and objects against SciPy."""

import csv

import cv2
import numpy as np
import pytest
import scipy.ndimage
from PIL import Image, ImageDraw
from pycocotools import mask as coco

from spformer_mm.datasets.synthetic import draw_scene
from spformer_mm.fileio import polygons
from spformer_mm.fileio.objects import iter_csv_chunks, measure_objects


def fill_coco(points, size):
    return coco.decode(coco.frPyObjects([points.ravel().tolist()], *size))[..., 0]


def fill_yolo(points, size):
    return cv2.fillPoly(np.zeros(size, np.uint8), [points.astype(np.int32)], 1)


def fill_labelme(points, size):
    canvas = Image.new('L', size[::-1])
    ImageDraw.Draw(canvas).polygon(points.ravel().tolist(), fill=1, outline=1)
    return np.asarray(canvas)


FILL_RULES = pytest.mark.parametrize('fill', [fill_coco, fill_yolo, fill_labelme])


def trace_and_fill(mask, label, fill):
    """Return how many of the label's polygons cover each pixel, and the polygons."""
    traced = polygons.trace_polygons(mask, [label], fills_outline=fill is not fill_coco)
    return sum((fill(p.points, mask.shape) for p in traced), np.zeros_like(mask)), traced


@FILL_RULES
def test_unsimplified_polygons_are_exact(fill, monkeypatch):
    monkeypatch.setattr(polygons, '_MAX_TOLERANCE', 0.01)
    for seed in range(60):
        random = np.random.default_rng(seed)
        mask = (random.random(random.integers(1, 25, 2)) < random.random()).astype(np.uint8)
        mask = mask.repeat(1 + seed % 3, 0).repeat(1 + seed % 2, 1)
        actual, traced = trace_and_fill(mask, 1, fill)
        np.testing.assert_array_equal(actual, mask)
        assert len(traced) == scipy.ndimage.label(mask, np.ones((3, 3)))[1]
        assert all(len(polygon.points) >= 3 for polygon in traced)


@FILL_RULES
def test_holes_and_thin_lines_survive(fill):
    mask, thin = np.zeros((2, 120, 160), np.uint8)
    cv2.circle(mask, (50, 60), 40, 1, -1)
    mask[50:58, 30:40] = mask[40, 60] = mask[70, 45:65] = 0
    for ends in (((80, 60), (150, 83)), ((100, 5), (140, 45)), ((5, 110), (150, 110))):
        cv2.line(thin, *ends, 1)
    thin[2, 2] = 1
    actual, _ = trace_and_fill(mask | thin, 1, fill)
    assert actual[thin > 0].all()
    assert not (actual[51:57, 31:39].any() or actual[40, 60] or actual[70, 45:65].any())


@FILL_RULES
def test_simplified_polygons_agree_with_mask(fill):
    mask = cv2.resize(draw_scene(np.random.default_rng(1))[1], None, fx=3, fy=3, interpolation=0)
    errors = sum((trace_and_fill(mask, k, fill)[0] != (mask == k)).mean() for k in range(4))
    assert errors < 0.01
    disc = cv2.circle(np.zeros((200, 200), np.uint8), (100, 100), 80, 1, -1)
    corner_count = len(cv2.findContours(disc, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0][0])
    assert len(trace_and_fill(disc, 1, fill)[1][0].points) < corner_count / 2


def test_objects_match_scipy():
    random = np.random.default_rng(0)
    mask = np.pad(random.integers(4, size=(300, 20), dtype=np.uint8), ((3, 0), (5, 0)))
    confidence = random.random(mask.shape, np.float32)
    objects = measure_objects(mask, confidence, {2: 'two', 7: 'absent'})
    ids, count = scipy.ndimage.label(mask == 2, np.ones((3, 3)))
    expected = []
    for y, x in (np.nonzero(ids == index) for index in range(1, count + 1)):
        box = (x.min(), y.min(), np.ptp(x) + 1, np.ptp(y) + 1)
        expected.append((2, len(x), *box, x.mean(), y.mean(), confidence[y, x].mean()))
    np.testing.assert_allclose(sorted(row[1:] for row in objects), sorted(expected), atol=0.0051)


def test_csv_names_stay_text():
    escaped = ['=1+1', '+a', '-a', '@SUM(A1)', '\t=a', '007', '1e5', '3/4', '5%', 'TRUE', "'a"]
    unchanged = ['0001.png', 'a, "b"', 'é', 'e', 'two\nlines']
    content = b''.join(iter_csv_chunks([[name, -1] for name in escaped + unchanged]))
    _, *rows = csv.reader(content.decode('utf-8-sig').splitlines(keepends=True))
    assert rows == [[name, '-1'] for name in [*(f"'{name}" for name in escaped), *unchanged]]
