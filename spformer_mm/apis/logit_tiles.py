"""A segmentor's logits for a batch of images, as tiles of bounded size."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from mmseg.structures import SegDataSample
from torch import Tensor
from tqdm import tqdm

from spformer_mm.export.pipeline_steps import run_transforms
from spformer_mm.models.segmentation.segmentor import FastEncoderDecoder
from spformer_mm.ops import Axis, upsample

_FLIP_AXES = {'horizontal': (-1,), 'vertical': (-2,), 'diagonal': (-2, -1)}
# The upsampling weights are dense, so the cost per pixel grows with the block's side length.
_CPU_BLOCK_LENGTH, _GPU_BLOCK_LENGTH = 192, 2048


class LogitTile(NamedTuple):
    """Logits ``[1,K,h,w]`` that ``axes`` upsample to ``region`` of the flipped image."""

    image_index: int
    region: Any  # the slices of its rows and columns
    logits: Tensor
    axes: list[Axis]
    flip_axes: tuple[int, ...] = ()

    def get_view(self, maps: np.ndarray) -> np.ndarray:
        """Return the view of the image's ``maps`` ``[...,H,W]`` that this tile covers."""
        return np.flip(maps, self.flip_axes)[..., *self.region]

    def iter_probabilities(self) -> Iterator[tuple[tuple[slice, slice], Tensor]]:
        """Yield each block's slices within the tile, and its probabilities ``[K,rows,columns]``."""
        length = _GPU_BLOCK_LENGTH if self.logits.is_cuda else _CPU_BLOCK_LENGTH
        for (y, rows), (x, columns) in product(*(_split_axis(a, length) for a in self.axes)):
            logits = upsample(self.logits, rows, columns)[0]
            is_binary = len(logits) == 1
            yield (y, x), torch.cat([-logits, logits]).sigmoid() if is_binary else logits.softmax(0)


def _split_axis(axis: Axis, length: int) -> Iterator[tuple[slice, Axis]]:
    for start in range(0, axis.size, length):
        part = Axis(min(length, axis.size - start), axis.step, axis.offset + start * axis.step)
        yield slice(start, start + part.size), part


def normalize_pixels(model: Any, pixels: np.ndarray) -> Tensor:
    """Run the model's data preprocessor: ``[H,W,C]`` -> ``[1,C,H,W]`` on the model's device."""
    inputs = torch.from_numpy(np.atleast_3d(pixels).transpose(2, 0, 1).copy())
    return model.data_preprocessor({'inputs': [inputs], 'data_samples': [SegDataSample()]})[
        'inputs'
    ]


def iter_logit_tiles(
    model: Any, transforms: Sequence, images: Sequence[np.ndarray], max_pixels: int
) -> Iterator[LogitTile]:
    """Yield tiles of up to ``max_pixels`` for ``images`` of equal size, whose windows are batched.

    Args:
        transforms: A test pipeline without its loading steps. The last one packs the inputs.
    """
    size = images[0].shape[:2]
    is_fast = isinstance(model, FastEncoderDecoder) and not model.align_corners
    if not is_fast or getattr(model.data_preprocessor, 'test_cfg', None):
        for index, image in enumerate(images):
            batch = {key: [value] for key, value in run_transforms(transforms, image).items()}
            scores = model.test_step(batch)[0].seg_logits.data[None].float()
            logits = scores.logit(1e-7) if scores.shape[1] == 1 else scores
            yield LogitTile(index, np.s_[:, :], logits, [Axis(length, 1) for length in size])
        return
    views = [run_transforms(transforms[:-1], image, allow_lazy=True) for image in images]
    windows = model.plan_windows(*views[0]['img'].shape[:2])
    crops: Any = list(product(views, windows.crops))
    if len(windows.crops) > 1:
        crops = tqdm(crops, 'Windows', leave=False, delay=5)
    inputs = (normalize_pixels(model, view['img'][crop]) for view, crop in crops)
    window_logits = model.compute_window_logits(inputs, windows.shape)
    for index, view in enumerate(views):
        flip_axes = _FLIP_AXES[view['flip_direction']] if view.get('flip') else ()
        for logits, *placements in windows.iter_output_tiles(
            window_logits, torch.cat, size, max_pixels
        ):
            axes = [Axis(span.stop - span.start, step, offset) for span, step, offset in placements]
            yield LogitTile(index, tuple(p.pixels for p in placements), logits, axes, flip_axes)
