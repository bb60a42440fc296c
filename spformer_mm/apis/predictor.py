"""Inference with a trained model on images of any size."""

import math
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import closing
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import mmcv
import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import Compose

from spformer_mm.checkpoints.serialization import compute_weights_fingerprint, read_checkpoint
from spformer_mm.config.building import SkipRandomInit, build_model, use_default_scope
from spformer_mm.config.differences import get_setting
from spformer_mm.config.from_checkpoint import resolve_config
from spformer_mm.config.loading import is_classification
from spformer_mm.engine.device import select_device
from spformer_mm.engine.model_setup import setup_model
from spformer_mm.errors import UserError
from spformer_mm.evaluation.mask_encoding import MaskEncoding, select_mask_encoding
from spformer_mm.export.pipeline_steps import run_transforms
from spformer_mm.fileio.objects import measure_objects
from spformer_mm.indexing.bands import (
    apply_by_band_group,
    to_display_bgr,
    to_uint8_image,
)
from spformer_mm.indexing.labels import is_background
from spformer_mm.indexing.meta import DatasetMeta
from spformer_mm.indexing.palette import build_default_palette
from spformer_mm.models.backbone import load_model_weights
from spformer_mm.models.segmentation.inspection import Association, extract_associations
from spformer_mm.models.segmentation.strided_head import get_class_scores
from spformer_mm.models.vit.backbone import ViTBackbone
from spformer_mm.ops import upsample_argmax
from spformer_mm.ops.grid import ceil_div
from spformer_mm.ops.windows import MAX_WHOLE_PIXELS
from spformer_mm.superpixels.seeds import compute_seed_grid

from .image_inputs import Image, Images, ScaledImage, is_single_image, read_image
from .logit_tiles import LogitTile, iter_logit_tiles, normalize_pixels
from .streaming import iter_batches, prefetch_items

# Elements per upsampled tile: int64 labels, and float32 probabilities of all classes.
_MAX_TILE_LABELS, _MAX_TILE_PROBABILITIES = 1 << 22, 1 << 24
# Pixels per batch of images: few enough for a CPU's cache, and enough to occupy a GPU.
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 1 << 18, 1 << 21
_MAX_CLASSIFIER_ASPECT_RATIO = 1024
_MAX_TTA_PROBABILITIES = 1 << 29  # 2 GiB in float32


class Predictor:
    """A trained model: ``Predictor(checkpoint)``, or ``Predictor(config, checkpoint)``.

    An image is a path, a PIL image, a uint8 ``[H,W,3]`` or ``[H,W]`` array, or a ``[C,H,W]`` tensor
    (uint8, or float from 0 to 1). Arrays and tensors are BGR unless ``channel_order='rgb'``.
    A model of other bands or depths takes its files' unscaled values. A list or a 4D batch gives a
    list, and an iterator gives an iterator. Consecutive images of equal size run as one batch.

    Args:
        device: Such as ``'cpu'`` or ``'cuda:1'``. The default is an accelerator if there is one.
        options: Config overrides, as ``--cfg-options`` takes them.
        tta: Average the probabilities of the config's ``tta_pipeline``, as ``test --tta`` does.
    """

    def __init__(
        self,
        config: str | Path | None = None,
        checkpoint: str | Path | None = None,
        device: str | None = None,
        options: dict | None = None,
        tta: bool = False,
    ) -> None:
        if checkpoint is None:
            config, checkpoint = None, config
        if checkpoint is None:
            raise TypeError('Predictor takes a checkpoint, or a config and a checkpoint')
        content = read_checkpoint(checkpoint)
        self.meta = content['meta']
        self.config = resolve_config(config, self.meta, checkpoint, options)
        self.dataset_meta = DatasetMeta.from_dict(self.meta.get('dataset_meta'))
        self.bands, self.is_classifier = self.dataset_meta.bands, is_classification(self.config)
        with SkipRandomInit():
            model = build_model(self.config)
        with use_default_scope(self.config):
            steps = self.config.test_dataloader.dataset.pipeline
            self.pipeline = _build_pipeline(steps)
            views = _list_tta_pipelines(self.config) if tta else []
            self.tta_pipelines = [_build_pipeline(view) for view in views]
        load_model_weights(model, content['state_dict'], checkpoint)
        setup_model(model, self.config, selected_device := select_device(device))
        is_gpu = selected_device.type == 'cuda'
        self.batch_pixels = _GPU_BATCH_PIXELS if is_gpu else _CPU_BATCH_PIXELS
        self.model = model.eval()
        num_classes = getattr(model.head if self.is_classifier else model, 'num_classes', 0)
        self.classes = list(self.dataset_meta.classes or map(str, range(num_classes or 0)))
        palette = self.dataset_meta.palette or build_default_palette(len(self.classes))
        self.palette = [list(color) for color in palette]

    @property
    def fingerprint(self) -> str:
        return compute_weights_fingerprint(self.model.state_dict())

    @property
    def in_channels(self) -> int:
        """The model's input channels: one for a grayscale model such as MNIST's."""
        means = self.config.model.data_preprocessor.get('mean') or ()
        return 1 if len(means) == 1 and self.bands.count == 3 else self.bands.count

    @property
    def ignore_index(self) -> int:
        """The label of nodata pixels in the result of ``segment``."""
        return 255 if len(self.classes) <= 255 else 65535

    @property
    def foreground_classes(self) -> dict[int, str]:
        """The classes that have objects and polygons, by index: all but ``background``."""
        return {label: name for label, name in enumerate(self.classes) if not is_background(name)}

    def get_mask_encoding(self, palette: Sequence = ()) -> MaskEncoding:
        """Return how the training data's masks store the classes; see ``select_mask_encoding``."""
        is_shifted = get_setting(self.config.test_dataloader.dataset, 'reduce_zero_label') is True
        meta = {**(self.meta.get('dataset_meta') or {}), 'classes': self.classes}
        return select_mask_encoding(meta, is_shifted, palette)

    def read(self, image: Image, channel_order: str = 'bgr') -> ScaledImage:
        """Decode and scale an image to ``[H,W,C]``. Every other method accepts the result."""
        return read_image(image, self.bands, channel_order)

    def prepare(self, image: np.ndarray, pipeline: Compose | None = None) -> dict:
        """Run the test pipeline on the result of ``read``, and return a batch of one."""
        packed = run_transforms((pipeline or self.pipeline).transforms, self._convert_pixels(image))
        return {key: [value] for key, value in packed.items()}

    def classify(self, image: Images, *, channel_order: str = 'bgr') -> Any:
        """Return the class probabilities, float32 ``[K]``."""
        if not self.is_classifier:
            raise UserError(f'{self.config.filename} is a segmentor: call segment')
        return self._map_batches(self._classify_batch, image, channel_order)

    def segment(
        self, image: Images, confidence: bool = False, *, channel_order: str = 'bgr'
    ) -> Any:
        """Return the image's class indices ``[H,W]``: uint8, or uint16 above 255 classes.

        With ``confidence``, return the mask and its labels' probabilities, float32 ``[H,W]``.
        Nodata pixels get ``ignore_index``, and a confidence of 0.
        """
        self._require_segmentor()
        segment_batch = partial(self._segment_batch, confidence=confidence)
        return self._map_batches(segment_batch, image, channel_order)

    def find_objects(self, image: Images, *, channel_order: str = 'bgr') -> Any:
        """Return a list of the mask's connected components, as the rows of ``objects.csv``."""
        self._require_segmentor()

        def find_in_batch(batch: list) -> list:
            results = self._segment_batch(batch, confidence=True)
            return [
                measure_objects(mask, scores, self.foreground_classes) for mask, scores in results
            ]

        return self._map_batches(find_in_batch, image, channel_order)

    def probabilities(self, image: Images, *, channel_order: str = 'bgr') -> Any:
        """Return the class probabilities: ``[K]`` for a classifier, ``[K,H,W]`` for a segmentor."""
        function = self._classify_batch if self.is_classifier else self._compute_probability_maps
        return self._map_batches(function, image, channel_order)

    def associations(
        self, image: Images, tokens: int | None = None, *, channel_order: str = 'bgr'
    ) -> Any:
        """Return the soft superpixels by name: ``'stage0/head0'``, ..., ``'decoder'``.

        With ``tokens``, the image is first resized to give about that many superpixels.
        """

        def compute_batch(batch: list) -> list:
            return [self._compute_associations(np.asarray(pixels), tokens) for pixels in batch]

        return self._map_batches(compute_batch, image, channel_order)

    def superpixels(
        self, image: Images, tokens: int | None = None, *, channel_order: str = 'bgr'
    ) -> Any:
        """Return ``associations`` as label maps ``[H,W]`` at the image's size (Eq. 5)."""

        def compute_batch(batch: list) -> list:
            results = (self.associations(pixels, tokens).items() for pixels in batch)
            return [{name: item.compute_label_map() for name, item in items} for items in results]

        return self._map_batches(compute_batch, image, channel_order)

    def _require_segmentor(self) -> None:
        if self.is_classifier:
            raise UserError(f'{self.config.filename} is a classifier: call classify')

    def _map_batches(self, function: Callable[[list], list], images: Any, order: str) -> Any:
        """Apply ``function``, which maps images of equal size to their results, to ``images``."""
        function = torch.no_grad()(function)
        if is_single_image(images):
            return function([self.read(images, order)])[0]

        def iter_results(decoded: Iterator[ScaledImage]) -> Iterator:
            for batch in iter_batches(decoded, lambda image: image.shape[:2], self.batch_pixels):
                yield from function(batch)

        decoded = (self.read(image, order) for image in images)
        if not isinstance(images, Sized):  # The caller's iterator stays on the caller's thread.
            return iter_results(decoded)
        with closing(prefetch_items(decoded, lambda image: math.prod(image.shape[:2]))) as queue:
            return list(iter_results(queue))

    def _convert_pixels(self, image: np.ndarray) -> np.ndarray:
        size, image = image.shape[:2], np.asarray(image)
        if self.is_classifier:
            image = to_uint8_image(image)  # Classifiers are trained on uint8.
            # Resizing the short side would enlarge the long side without bound.
            if (repeats := ceil_div(max(size), _MAX_CLASSIFIER_ASPECT_RATIO * min(size))) > 1:
                image = image.repeat(repeats, int(size[1] < size[0]))
        return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if self.in_channels == 1 else image

    def _classify_batch(self, images: list[ScaledImage]) -> list[np.ndarray]:
        scores = []
        for pipeline in self.tta_pipelines or [self.pipeline]:
            samples = [self.prepare(image, pipeline) for image in images]
            batch = {key: [sample[key][0] for sample in samples] for key in samples[0]}
            scores.append(torch.stack([r.pred_score for r in self.model.test_step(batch)]))
        return list(torch.stack(scores).float().mean(0).cpu().numpy())

    def _segment_batch(self, images: list[ScaledImage], confidence: bool) -> list:
        shape, head = (len(images), *images[0].shape[:2]), getattr(self.model, 'decode_head', None)
        threshold = getattr(head, 'threshold', None)
        masks = np.empty(shape, np.min_scalar_type(self.ignore_index))
        confidences = np.empty(shape if confidence else 0, np.float32)
        if self.tta_pipelines:
            if (count := len(self.classes) * math.prod(shape[1:])) > _MAX_TTA_PROBABILITIES:
                raise UserError(
                    f'tta is limited to {_MAX_TTA_PROBABILITIES:,} classes times pixels; got '
                    f'{count:,}. Predict this image without it'
                )
            is_binary = getattr(head, 'out_channels', None) == 1
            for index, maps in enumerate(self._compute_probability_maps(images)):
                for y, row in enumerate(maps.swapaxes(0, 1)):  # argmax copies its input.
                    masks[index, y] = row[1] > threshold if is_binary else row.argmax(0)
                    if confidence:
                        confidences[index, y] = row[masks[index, y], np.arange(shape[2])]
        else:
            backend = getattr(self.model, 'ops_backend', 'torch')
            for tile in self._iter_tiles(images, self.pipeline, _MAX_TILE_LABELS):
                scores = get_class_scores(tile.logits, threshold)
                labels = upsample_argmax(scores, tile.axes[0], tile.axes[1], backend)
                tile.get_view(masks[tile.image_index])[:] = labels[0].cpu().numpy()
                for block, probabilities in tile.iter_probabilities() if confidence else ():
                    selected = probabilities.gather(0, labels[:, *block])[0]
                    tile.get_view(confidences[tile.image_index])[block] = selected.cpu().numpy()
        for index, image in enumerate(images):
            if image.is_nodata is not None:
                masks[index][image.is_nodata] = self.ignore_index
                if confidence:
                    confidences[index][image.is_nodata] = 0
        return list(zip(masks, confidences, strict=True) if confidence else masks)

    def _compute_probability_maps(self, images: list[ScaledImage]) -> list[np.ndarray]:
        num_classes, pipelines = len(self.classes), self.tta_pipelines or [self.pipeline]
        maps = np.zeros((len(images), num_classes, *images[0].shape[:2]), np.float32)
        for pipeline in pipelines:
            for tile in self._iter_tiles(images, pipeline, _MAX_TILE_PROBABILITIES // num_classes):
                view = tile.get_view(maps[tile.image_index])
                for block, probabilities in tile.iter_probabilities():
                    view[:, *block] += (probabilities / len(pipelines)).cpu().numpy()
        return list(maps)

    def _iter_tiles(self, images: list, pipeline: Compose, max_pixels: int) -> Iterator[LogitTile]:
        pixels = [self._convert_pixels(image) for image in images]
        return iter_logit_tiles(self.model, pipeline.transforms, pixels, max_pixels)

    def _compute_associations(
        self, pixels: np.ndarray, tokens: int | None
    ) -> dict[str, Association]:
        size = pixels.shape[:2]
        if tokens:
            backbone = getattr(self.model, 'backbone', None)
            if not isinstance(backbone, ViTBackbone):
                raise UserError(f'tokens={tokens} needs SPFormer; got {self.config.filename}')
            grid = compute_seed_grid(to_display_bgr(pixels), tokens)
            new_size = [num_cells * backbone.patch_size for num_cells in grid[::-1]]
            pixels = apply_by_band_group(mmcv.imresize, pixels, new_size, interpolation='area')
        if (num_pixels := pixels[..., 0].size) > MAX_WHOLE_PIXELS:
            raise UserError(
                f'superpixels need at most {MAX_WHOLE_PIXELS:,} pixels; got {num_pixels:,} with '
                f'tokens={tokens}. Pass fewer tokens'
            )
        return extract_associations(self.model, normalize_pixels(self.model, pixels), size)


def _build_pipeline(steps: list[dict]) -> Compose:
    return Compose([step for step in steps if not step['type'].startswith('Load')])


def _list_tta_pipelines(config: Config) -> list[list[dict]]:
    """Return each augmented view's steps. A classifier's default is the image and its mirror."""
    if 'tta_pipeline' in config:
        choices: list = []
        for step in config.tta_pipeline:
            choices += step['transforms'] if step['type'].endswith('TestTimeAug') else [[step]]
        return [list(steps) for steps in product(*choices)]
    if not is_classification(config):
        raise UserError(f'{config.filename}: --tta needs tta_pipeline and tta_model')
    steps = config.test_dataloader.dataset.pipeline
    return [[{'type': 'RandomFlip', 'prob': prob}, *steps] for prob in (0.0, 1.0)]
