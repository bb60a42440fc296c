"""Writing report.html and metrics.json at the end of a test or of a run's last validation."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.dist import collect_results, is_main_process
from mmengine.hooks import Hook

from spformer_mm.evaluation.advice import build_advice
from spformer_mm.evaluation.per_image import (
    ImageResult,
    build_image_result,
    compute_detailed_scores,
)
from spformer_mm.fileio.encoding import encode_image
from spformer_mm.fileio.outputs import Outputs
from spformer_mm.indexing.meta import DatasetMeta
from spformer_mm.models.segmentation.association import PixelAssociation
from spformer_mm.models.segmentation.inspection import extract_associations
from spformer_mm.visualization.comparison import Comparison, compute_panel_size, resize_labels
from spformer_mm.visualization.drawing import draw_boundaries
from spformer_mm.visualization.report import render_report

from .results import draw_sample_comparison, get_first_views, get_sample_labels
from .seen_images import split_history

REPORT, METRICS = 'report.html', 'metrics.json'
_WORST_COUNT, _TYPICAL_COUNT, _MAX_SUPERPIXEL_SIDE = 4, 3, 480


def create_report_outputs(directory: Path, overwrite: bool) -> Outputs:
    return Outputs(directory, [directory / REPORT, directory / METRICS], overwrite=overwrite)


class ReportHook(Hook):
    """Stores the content of metrics.json as ``scores``, and writes both files to ``outputs``.

    Args:
        notes: Sentences for the page, on how the model was trained.
        split_size: The split's image count, if the dataset may be a subset of it.
    """

    priority = 'LOW'

    def __init__(
        self, title: str, outputs: Outputs | None, notes: Sequence[str] = (), split_size: int = 0
    ) -> None:
        self.title, self.outputs, self.notes, self.split_size = title, outputs, notes, split_size
        self.scores: dict = {}
        self.extra_scores: dict = {}  # further entries of metrics.json

    def _before_epoch(self, runner: Any, mode: str = 'train') -> None:
        self._results: list[tuple[ImageResult, bytes]] = []

    def _after_iter(
        self,
        runner: Any,
        batch_idx: int,
        data_batch: Any = None,
        outputs: Any = None,
        mode: str = 'train',
    ) -> None:
        if mode == 'train':
            return
        meta = DatasetMeta.from_dict(getattr(runner, f'{mode}_evaluator').dataset_meta)
        for sample in outputs:
            path = Path(sample.get('img_path') or str(sample.get('sample_idx')))
            name = path.relative_to(meta.image_folder or path.parent.parent)
            thumbnail = _encode_thumbnail(sample) if self.outputs else b''
            result = build_image_result(str(name), sample, len(meta.classes))
            self._results.append((result, thumbnail))

    def after_val_epoch(self, runner: Any, metrics: dict | None = None) -> None:
        if runner.iter >= runner.max_iters:
            self._write_report(runner, runner.val_dataloader.dataset, metrics or {})

    def after_test_epoch(self, runner: Any, metrics: dict | None = None) -> None:
        self._write_report(runner, runner.test_dataloader.dataset, metrics or {})

    def _write_report(self, runner: Any, dataset: Any, metrics: dict) -> None:
        gathered = collect_results(self._results, len(dataset))
        if not is_main_process():
            return
        results, thumbnails = zip(*gathered, strict=True)
        meta = DatasetMeta.from_dict(dataset.metainfo)
        summary = {key: float(value) for key, value in metrics.items()}
        details = compute_detailed_scores(results, meta.classes)
        history, training = split_history(runner.history)
        self.scores = {'summary': summary, **details, 'history': history, 'training': training}
        self.scores |= self.extra_scores
        if scoring := dataset.metainfo.get('scoring'):
            self.scores['scoring'] = scoring
        if self.split_size > len(results):
            self.scores['subset_of'] = self.split_size
        self.scores['advice'] = build_advice(self.scores)
        if not (outputs := self.outputs):
            return
        images, model = details['images'], runner.bare_model
        examples = {
            heading: [_draw_example(model, dataset, n, images[n], thumbnails[n]) for n in indices]
            for heading, indices in _select_examples([image['score'] for image in images]).items()
        }
        page = render_report(self.title, self.notes, self.scores, meta.palette, examples)
        outputs.write(outputs.directory / METRICS, json.dumps(self.scores, indent=1).encode())
        outputs.write(outputs.directory / REPORT, page)


def _select_examples(scores: list) -> dict[str, list[int]]:
    """Return the indices of the lowest scores, and of those around the median of the rest."""
    order = sorted((n for n in range(len(scores)) if scores[n] is not None), key=scores.__getitem__)
    worst, rest = order[:_WORST_COUNT], order[_WORST_COUNT:]
    start = max((len(rest) - _TYPICAL_COUNT) // 2, 0)
    return {'The worst images': worst, 'Typical images': rest[start : start + _TYPICAL_COUNT]}


def _encode_thumbnail(sample: Any) -> bytes:
    """Return the prediction as a PNG at panel size, which is small enough to store per image."""
    labels = get_sample_labels(sample, 'pred')
    if np.ndim(labels):
        labels = resize_labels(labels, compute_panel_size(*labels.shape))
    return encode_image(Path('thumbnail.png'), np.atleast_2d(labels).astype(np.uint16))


@torch.no_grad()
def _draw_example(
    model: Any, dataset: Any, index: int, scores: dict, thumbnail: bytes
) -> tuple[str, Comparison]:
    batch = pseudo_collate([dataset[index]])
    (pixels,), (sample,) = (get_first_views(batch, key) for key in ('inputs', 'data_samples'))
    target = get_sample_labels(sample, 'gt')
    labels = cv2.imdecode(np.frombuffer(thumbnail, np.uint8), cv2.IMREAD_UNCHANGED)
    predicted = labels if np.ndim(target) else labels.item()
    comparison = draw_sample_comparison(pixels, target, predicted, dataset.metainfo)
    if any(isinstance(layer, PixelAssociation) for layer in model.modules()):
        # A large image's superpixels are slow to compute and too small to see: crop its center.
        top, left = (max(length - _MAX_SUPERPIXEL_SIDE, 0) // 2 for length in pixels.shape[1:])
        crop = pixels[:, top : top + _MAX_SUPERPIXEL_SIDE, left : left + _MAX_SUPERPIXEL_SIDE]
        inputs = model.data_preprocessor({'inputs': [crop]})['inputs']
        image = draw_sample_comparison(crop, None, None, dataset.metainfo).panels['image']
        superpixels = extract_associations(model, inputs, image.shape[:2])[
            'decoder'
        ].compute_label_map()
        title = 'superpixels' if crop.shape == pixels.shape else 'superpixels, center'
        comparison.panels[title] = draw_boundaries(image, superpixels)
    metric = 'probability of the true class' if 'true' in scores else 'mIoU of its classes'
    return f'{scores["name"]}: {metric} {scores["score"]:.1f}%', comparison
