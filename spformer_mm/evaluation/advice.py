"""Whether to train longer or label more. ``scores`` is the content of metrics.json."""

from statistics import fmean

from .summary import (
    MIN_RELIABLE_IMAGES,
    format_count,
    format_curve_name,
    get_class_metric,
    get_last_step,
    get_main_metric,
    rank_classes,
)

# In points of the score. Smaller differences are within the noise of a sample of images.
_MIN_GAIN, _MIN_GAP, _MAX_INTERVAL_WIDTH = 1, 5, 10
_MIN_SEEN_FRACTION = 0.9
# A class is weak below this score, and rare below this count of training images.
_MAX_WEAK_SCORE, _MIN_CLASS_IMAGES = 70, 20
_MIN_MISTAKE_PERCENT, _MAX_WEAK_CLASSES = 15, 3


def build_advice(scores: dict) -> list[str]:
    """Return recommendations, each with the figures that it follows from."""
    weakest = rank_classes(scores)[:_MAX_WEAK_CLASSES]
    advice = [
        _build_duration_advice(scores),
        _build_labeling_advice(scores),
        *(_build_class_advice(scores, label) for label in weakest),
        _build_validation_advice(scores),
    ]
    return [sentence for sentence in advice if sentence]


def _has_unseen_images(counts: dict | None) -> bool:
    return counts is not None and counts['seen'] < _MIN_SEEN_FRACTION * counts['labeled']


def _get_sample_curve(scores: dict, split: str) -> list:
    """Return the curve of ``split``'s sample, unless training continued after its last point."""
    history = scores['history']
    curve = history.get(format_curve_name(split, get_class_metric(scores) == 'IoU'), [])
    return curve if curve and curve[-1][0] == get_last_step(history) else []


def _build_duration_advice(scores: dict) -> str:
    training, reasons = scores['training'], []
    if _has_unseen_images(training):
        reasons.append(f'training used {training["seen"]} of the {training["labeled"]} images')
    full_curve = scores['history'].get(f'validation {get_main_metric(scores)}', [])
    curve = _get_sample_curve(scores, 'validation') or full_curve
    trend, gain = None, 0.0
    if len(curve) > 1:
        start = min(curve[:-1], key=lambda point: abs(point[0] - curve[-1][0] / 2))
        gain = curve[-1][1] - start[1]
        trend = (
            f'the validation curve went from {start[1]:.1f} at step {start[0]} '
            f'to {curve[-1][1]:.1f} at step {curve[-1][0]}'
        )
        reasons += [trend] * (gain >= _MIN_GAIN)
    if reasons:
        return f'Train longer: {", and ".join(reasons)}.'
    if trend:
        return f'More training time is unlikely to help much: {trend}.'
    return 'This checkpoint has no validation curve up to its end, to show whether to train longer.'


def _build_labeling_advice(scores: dict) -> str | None:
    curve, metric = _get_sample_curve(scores, 'training'), get_main_metric(scores)
    if not curve or not metric:
        return None
    train_score, val_score = curve[-1][1], scores['summary'][metric]
    scope, labels = '', rank_classes(scores)
    if metric == 'mIoU' and 0 < len(labels) < len(scores['classes']):
        # The training score also omits the classes that its ground truth lacks.
        val_score = fmean(scores['classes'][label]['IoU'] for label in labels)
        scope = ' on the measured classes'
    figures = f'the score is {train_score:.1f} on a training sample and {val_score:.1f}{scope} here'
    if train_score - val_score < _MIN_GAP:
        return f'The model overfits little, so label weak classes first, if any: {figures}.'
    if _has_unseen_images(scores['training']):
        return f'More images would help: {figures}. Train on the unseen ones before labeling more.'
    return f'Label more images, since the model does worse on new ones: {figures}.'


def _build_class_advice(scores: dict, label: int) -> str | None:
    row, key = scores['classes'][label], get_class_metric(scores)
    if row[key] >= _MAX_WEAK_SCORE:
        return None
    subject, mistake = f'“{row["name"]}” ({key} {row[key]:.1f})', row['mistaken_for']
    counts = scores['training'] and scores['training']['classes'][label]
    is_rare = bool(counts) and counts['labeled'] < _MIN_CLASS_IMAGES
    if _has_unseen_images(counts):
        return (
            f'Train longer for {subject}{", then label more of it" * is_rare}: training used '
            f'{counts["seen"]} of its {format_count(counts["labeled"], "image")}.'
        )
    if is_rare:
        images = format_count(counts['labeled'], 'training image')
        return f'Label more images of {subject}: it is in {images}.'
    if mistake and mistake['percent'] >= _MIN_MISTAKE_PERCENT:
        return (
            f'Check that the labels of {subject} are consistent, and add examples: '
            f'{mistake["percent"]:.0f}% of it is mistaken for '
            f'“{scores["classes"][mistake["label"]]["name"]}”.'
        )
    return None


def _build_validation_advice(scores: dict) -> str | None:
    reasons, (low, high) = [], scores['interval'] or (0, 0)
    if scores['image_count'] < MIN_RELIABLE_IMAGES:
        reasons.append(f'the score comes from {format_count(scores["image_count"], "image")}')
    if high - low > _MAX_INTERVAL_WIDTH:
        reasons.append(f'the interval is {high - low:.0f} points wide')
    if absent_count := sum(not row['image_count'] for row in scores['classes']):
        reasons.append(f'no scored image has {absent_count} of the classes')
    action = 'Run spformer-mm test' if 'subset_of' in scores else 'Add validation images'
    return f'{action}: {"; ".join(reasons)}.' if reasons else None
