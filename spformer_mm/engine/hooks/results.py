"""Hooks that write the results of ``spformer-mm test``: masks, images or pickled predictions."""

import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dist import barrier, collect_results, is_main_process
from mmengine.hooks import Hook

from spformer_mm.evaluation.result_files import encode_prediction, get_result_path
from spformer_mm.fileio.encoding import encode_image
from spformer_mm.fileio.outputs import Outputs
from spformer_mm.indexing.bands import to_display_bgr
from spformer_mm.visualization.comparison import Comparison, add_caption, draw_comparison


def _list_dataset_files(dataset: Any) -> list[Path]:
    samples = (dataset.get_data_info(index) for index in range(len(dataset)))
    return [Path(s[key]) for s in samples for key in ('img_path', 'seg_map_path') if s.get(key)]


def get_first_views(batch: dict, key: str = 'inputs') -> Any:
    """Return ``batch[key]``; with test-time augmentation, that of the first, unflipped view."""
    return batch[key][0] if isinstance(batch['data_samples'][0], list | tuple) else batch[key]


def get_sample_labels(sample: Any, kind: str) -> Any:
    """Return the ``[H,W]`` mask or the class label of ``kind`` ``'gt'`` or ``'pred'``, or None."""
    if f'{kind}_sem_seg' in sample:
        return sample.get(f'{kind}_sem_seg').data[0].cpu().numpy()
    return int(sample.get(f'{kind}_label')) if f'{kind}_label' in sample else None


def draw_sample_comparison(
    pixels: Any, ground_truth: Any, predicted: Any, dataset_meta: dict
) -> Comparison:
    image, classes = to_display_bgr(pixels.permute(1, 2, 0).cpu().numpy()), dataset_meta['classes']
    if np.ndim(predicted):
        return draw_comparison(image, ground_truth, predicted, classes, dataset_meta['palette'])
    labels = {'predicted': predicted, 'true': ground_truth}
    return add_caption(image, [f'{k}: {classes[v]}' for k, v in labels.items() if v is not None])


class _PerImageWriterHook(Hook):
    """Writes a file for every ``interval``-th image. ``fingerprint`` identifies the weights."""

    suffix: str

    def __init__(
        self, directory: Path, dataset: Any, fingerprint: str, overwrite: bool, interval: int = 1
    ) -> None:
        self.meta = dataset.metainfo
        images = [dataset.get_data_info(i).get('img_path') for i in range(len(dataset))]
        path_meta = self.meta
        if all(images) and len({Path(image).stem for image in images}) < len(images):
            path_meta = {'image_folder': os.path.commonpath(images), **self.meta}
        self.paths = {
            image or index: get_result_path(directory, image or str(index), path_meta, self.suffix)
            for index, image in list(enumerate(images))[::interval]
        }
        origin = (f'test {self.suffix}', fingerprint)
        self.outputs = Outputs(
            directory, self.paths.values(), _list_dataset_files(dataset), overwrite, origin
        )

    def before_test(self, runner: Any) -> None:
        barrier()  # All ranks must validate the directory before any writes to it.

    def after_test_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        for pixels, sample in zip(get_first_views(data_batch), outputs, strict=True):
            if path := self.paths.get(sample.get('img_path') or sample.get('sample_idx')):
                self.outputs.write(path, self.encode_result(path, pixels, sample))

    def after_test(self, runner: Any) -> None:
        barrier()
        if is_main_process():
            self.outputs.remove_stale_outputs()

    def encode_result(self, path: Path, pixels: Any, sample: Any) -> bytes:
        raise NotImplementedError


class MaskWriterHook(_PerImageWriterHook):
    suffix = '.png'

    def encode_result(self, path: Path, pixels: Any, sample: Any) -> bytes:
        return encode_prediction(sample.to_dict(), self.meta)


class ImageWriterHook(_PerImageWriterHook):
    suffix = '.jpg'

    def encode_result(self, path: Path, pixels: Any, sample: Any) -> bytes:
        ground_truth, predicted = (get_sample_labels(sample, kind) for kind in ('gt', 'pred'))
        return encode_image(
            path, draw_sample_comparison(pixels, ground_truth, predicted, self.meta).draw_sheet()
        )


class PredictionWriterHook(Hook):
    """Writes a classifier's predictions as one pickled list, as mmpretrain's tools read it."""

    def __init__(self, path: Path, outputs: Outputs) -> None:
        self.path, self.outputs = path, outputs
        self.results: list[dict] = []

    def after_test_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self.results += [sample.cpu().to_dict() for sample in outputs]

    def after_test(self, runner: Any) -> None:
        results = collect_results(self.results, len(runner.test_dataloader.dataset))
        if is_main_process():
            self.outputs.write(self.path, pickle.dumps(results))
