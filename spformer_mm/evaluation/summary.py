"""Sentences that qualify the main score. ``scores`` is the content of metrics.json."""

from collections.abc import Sequence

MIN_RELIABLE_IMAGES = 20  # With fewer, a bootstrap interval is too narrow.
_MAX_LISTED_NAMES = 5


def get_main_metric(scores: dict) -> str | None:
    """Return the key in ``scores['summary']`` that the interval belongs to, if there is one."""
    return next((key for key in ('mIoU', 'accuracy/top1') if key in scores['summary']), None)


def get_last_step(curves: dict[str, list]) -> int:
    return max((points[-1][0] for points in curves.values()), default=0)


def format_curve_name(split: str, is_segmentor: bool) -> str:
    return f'{split} {"mIoU" if is_segmentor else "accuracy"} of a sample'


def format_count(count: int, noun: str) -> str:
    return f'{count} {noun}{"s" * (count != 1)}'


def format_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ', '.join(names[:_MAX_LISTED_NAMES]) + f' and {omitted_count} more' * (omitted_count > 0)


def get_class_metric(scores: dict) -> str:
    """Return the key by which classes are ranked."""
    return 'recall' if 'true' in scores['images'][0] else 'IoU'


def rank_classes(scores: dict) -> list[int]:
    """Return the labels that occur in the ground truth, from the weakest to the strongest."""
    rows, key = scores['classes'], get_class_metric(scores)
    labels = [label for label, row in enumerate(rows) if row['image_count']]
    return sorted(labels, key=lambda label: rows[label][key])


def describe_score(scores: dict) -> str:
    """Return the main score with its image count and interval, such as ``'mIoU: 70.2 on ...'``."""
    text = f'on {format_count(scores["image_count"], "image")}'
    if not (metric := get_main_metric(scores)):
        return f'scores {text}'
    interval = 'no interval, since every resample of the images has this score'
    if scores['interval']:
        interval = '95% interval {:.1f} to {:.1f}'.format(*scores['interval'])
    return f'{metric}: {scores["summary"][metric]:.1f} {text} ({interval})'


def list_caveats(scores: dict) -> list[str]:
    """Return what a reader must know about the images behind the score."""
    image_count, training = scores['image_count'], scores['training']
    caveats = list(scores.get('scoring', {}).get('notes', ()))
    if 'before' in scores and (metric := get_main_metric(scores)):
        before = scores['before'][metric]
        caveats.insert(0, f'Before this run, the model scored {before:.1f} on the same images.')
    if 'subset_of' in scores:
        caveats.append(
            f'Only {image_count} of the {scores["subset_of"]} validation images were scored; '
            'spformer-mm test scores them all.'
        )
    if image_count < MIN_RELIABLE_IMAGES:
        caveats.append(
            f'With fewer than {MIN_RELIABLE_IMAGES} images, the score is less certain than an '
            'interval can show.'
        )
    if absent := [row for row in scores['classes'] if not row['image_count']]:
        caveats.append(
            f'Not measured, because no scored image has them: {len(absent)} of '
            f'{len(scores["classes"])} classes ({format_names([row["name"] for row in absent])}).'
        )
        zero_count = sum(row['IoU'] is not None for row in absent)
        if zero_count and 'mIoU' in scores['summary']:
            caveats[-1] += f' The model predicts {zero_count} of them, which mIoU counts as 0.'
    if training and (unseen_count := training['labeled'] - training['seen']):
        caveats.append(
            f'The time budget left {unseen_count} of the {training["labeled"]} training images '
            'unseen.'
        )
    return caveats
