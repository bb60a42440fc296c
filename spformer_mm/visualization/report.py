"""A model's scores and example images as one self-contained HTML page."""

import base64
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jinja2

from spformer_mm.evaluation.summary import (
    describe_score,
    get_class_metric,
    list_caveats,
    rank_classes,
)
from spformer_mm.fileio.encoding import encode_image

from .comparison import Comparison
from .plots import plot_curves

_MAX_CONFUSION_CLASSES = 30
_TITLES = {'aAcc': 'pixel accuracy', 'mAcc': 'mean class accuracy', 'accuracy/top1': 'accuracy'}
_DEFINITIONS = {
    'mIoU': "The mean of the classes' IoU, in which a small class counts as much as a large one.",
    'aAcc': 'The percentage of labeled pixels that are correct. Large classes dominate it.',
    'mAcc': "The mean of the classes' recall.",
    'mDice': "The mean of the classes' Dice score, the harmonic mean of recall and precision.",
    'mFscore': "The mean of the classes' F-score, a harmonic mean of recall and precision.",
    'mPrecision': "The mean of the classes' precision.",
    'mRecall': "The mean of the classes' recall.",
    'accuracy/top1': 'The percentage of images whose most probable class is the true one.',
    'accuracy/top5': 'The percentage of images whose true class is among the five most probable.',
}


def _select_confusion_labels(rows: list[dict], ranking: list[int]) -> list[int]:
    """Return the weakest of ``ranking``, and the labels that those are most often mistaken for."""
    if len(rows) <= _MAX_CONFUSION_CLASSES:
        return ranking
    selected: set[int] = set()
    for label in filter(lambda label: rows[label]['image_count'], ranking):
        mistake = rows[label]['mistaken_for']
        extended = selected | {label, mistake['label'] if mistake else label}
        if len(extended) > _MAX_CONFUSION_CLASSES:
            break
        selected = extended
    return [label for label in ranking if label in selected]


def _normalize_confusion(counts: list[list[int]], labels: list[int]) -> dict[int, list[float]]:
    """Map each measured label to its row's fractions: one per label, then one for all others."""
    fractions = {}
    for label in labels:
        if total := sum(counts[label]):
            row = [counts[label][column] for column in labels]
            fractions[label] = [count / total for count in (*row, total - sum(row))]
    return fractions


def _plot_history(history: dict[str, list]) -> dict[str, bytes]:
    """Return one plot of the scores and one of the loss, by their alternative text."""
    losses = {name: points for name, points in history.items() if name.endswith('loss')}
    scores = {name: points for name, points in history.items() if name not in losses}
    return {', '.join(curves): plot_curves(curves) for curves in (scores, losses) if curves}


def render_report(
    title: str,
    notes: Sequence[str],
    scores: dict,
    palette: Sequence | None,
    examples: dict[str, list[tuple[str, Comparison]]],
) -> bytes:
    """Return the page as UTF-8, with every string escaped.

    Args:
        notes: Sentences on how the model was trained.
        scores: The content of metrics.json.
        palette: The RGB color of each class, or None for a classifier.
        examples: Captioned comparisons, by section heading.
    """
    loader = jinja2.PackageLoader(__package__, '.')
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters['base64'] = lambda content: base64.b64encode(content).decode()
    environment.filters['jpeg'] = partial(encode_image, Path('panel.jpg'))
    summary = sorted(scores['summary'].items(), key=lambda item: item[0] != 'mIoU')
    rows, counts = scores['classes'], scores['confusion']
    ranking = rank_classes(scores) + [n for n, row in enumerate(rows) if not row['image_count']]
    confusion_labels = _select_confusion_labels(rows, ranking)
    page = environment.get_template('report.html.jinja').render(
        title=title,
        notes=notes,
        palette=palette,
        examples=examples,
        scores=scores,
        classes=rows,
        ranking=ranking,
        class_metric=get_class_metric(scores),
        summary=[(_TITLES.get(key, key), value, _DEFINITIONS.get(key)) for key, value in summary],
        score_description=describe_score(scores),
        caveats=list_caveats(scores),
        plots=_plot_history(scores['history']),
        confusion_labels=confusion_labels,
        confusion=counts and _normalize_confusion(counts, confusion_labels),
    )
    return page.encode(errors='replace')
