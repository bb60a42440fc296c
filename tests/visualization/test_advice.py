"""The interval, the caveats and the advice that accompany a score."""

import numpy as np
import pytest

from spformer_mm.evaluation.advice import build_advice
from spformer_mm.evaluation.per_image import ImageResult, compute_detailed_scores
from spformer_mm.evaluation.subsets import select_covering_subset
from spformer_mm.evaluation.summary import describe_score, list_caveats


def build_scores(image_counts, classes, **fields):
    """Return metrics.json for images with these pixel counts by (true, predicted) label."""
    details = compute_detailed_scores([ImageResult('', c) for c in image_counts], classes)
    mean_iou = np.mean([row['IoU'] for row in details['classes'] if row['IoU'] is not None])
    scores = {'summary': {'mIoU': mean_iou}, **details, 'history': {}, 'training': None, **fields}
    return scores | {'advice': build_advice(scores)}


def test_accuracy_interval_matches_binomial_quantiles():
    results = [ImageResult('', {(n % 2, n % 2 ^ (n < 80)): 1}, 0.5) for n in range(400)]
    expected = np.percentile(np.random.default_rng(0).binomial(400, 0.8, 10**5) / 4, [2.5, 97.5])
    interval = compute_detailed_scores(results, 'ab')['interval']
    assert interval == pytest.approx(expected, abs=0.3)  # One image is 0.25 points.


def test_miou_interval_matches_spread_of_independent_splits():
    rng = np.random.default_rng(0)
    matrices = rng.integers(1, 40, (2000, 60, 3, 3)) * (1 + 5 * np.eye(3, dtype=int))
    totals = matrices.sum(1)
    diagonals = totals.diagonal(axis1=1, axis2=2)
    split_scores = 100 * (diagonals / (totals.sum(1) + totals.sum(2) - diagonals)).mean(1)
    images = [{pair: int(n) for pair, n in np.ndenumerate(matrix)} for matrix in matrices[0]]
    low, high = build_scores(images, 'abc')['interval']
    assert low < split_scores[0] < high
    assert high - low == pytest.approx(2 * 1.96 * split_scores.std(), rel=0.25)


def test_rare_class_does_not_lower_interval():
    images = [{(0, 0): 1000 + n, (0, 1): 1} for n in range(20)] + [{(1, 1): 980}]
    assert build_scores(images, 'ab')['interval'][0] > 95


@pytest.mark.parametrize('images', [[{(0, 0): 3, (0, 1): 1}], [{(0, 0): 1}] * 3, [{(0, 0): 1}, {}]])
def test_degenerate_interval_is_omitted(images):
    scores = build_scores(images, 'ab')
    assert scores['interval'] is None and 'no interval' in describe_score(scores)


def test_caveats_name_absent_classes():
    caveats = list_caveats(build_scores([{(0, 0): 3, (0, 1): 1}] * 20, 'abc'))
    assert len(caveats) == 1 and '2 of 3 classes (b, c)' in caveats[0]
    assert 'predicts 1 of them, which mIoU counts as 0' in caveats[0]


@pytest.mark.parametrize('seed', range(10))
def test_subset_covers_every_class(seed):
    rng = np.random.default_rng(seed)
    frequencies = 1 / np.arange(1, 151) ** 1.5
    labels = [set(np.flatnonzero(rng.random(150) < frequencies)) for _ in range(900)]
    indices = select_covering_subset(labels, 200)
    assert len(set(indices)) == 200
    assert set().union(*(labels[n] for n in indices)) == set().union(*labels)
    assert select_covering_subset(labels[:200], 200) == list(range(200))
    assert len(select_covering_subset(labels, 3)) == 3


@pytest.mark.parametrize(
    'gain, gap, seen, class_count, expected',
    [
        (0, 0, 100, 100, ['More training time is', 'The model overfits little', 'Check that the']),
        (3, 0, 100, 100, ['Train longer: the val', 'The model overfits little', 'Check that the']),
        (
            0,
            12,
            100,
            4,
            ['More training time is', 'Label more images,', 'Label more images of “b”'],
        ),
        (
            0,
            12,
            30,
            100,
            ['Train longer: training used 30', 'More images would', 'Train longer for'],
        ),
    ],
)
def test_advice_follows_figures(gain, gap, seen, class_count, expected):
    images = [{(0, 0): 90, (1, 1): 5, (1, 0): 5}] * 20
    history = {
        'validation mIoU of a sample': [[10, 20], [50, 70], [75, 71], [100, 70 + gain]],
        'training mIoU of a sample': [[100, 72 + gap]],
    }
    classes = [dict(labeled=n, seen=min(seen, n)) for n in (100, class_count)]
    training = dict(labeled=100, seen=seen, classes=classes)
    advice = build_scores(images, 'ab', history=history, training=training)['advice']
    assert [text[: len(start)] for text, start in zip(advice, expected, strict=True)] == expected


def test_absent_class_does_not_count_as_overfitting():
    history = {'training mIoU of a sample': [[9, 92]]}
    scores = build_scores([{(0, 0): 9, (0, 1): 1}], 'ab', history=history)
    assert scores['summary']['mIoU'] == 45 and 'overfits little' in scores['advice'][1]


def test_advice_without_training_figures():
    duration, validation = build_scores([{(0, 0): 9}], 'ab')['advice']
    assert 'no validation curve' in duration
    assert validation.startswith('Add validation images: the score comes from 1 image;')
