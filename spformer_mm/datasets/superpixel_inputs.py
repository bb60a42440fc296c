"""The pipeline step that gives SPNet its label maps."""

import inspect
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.registry import TASK_UTILS, TRANSFORMS
from mmpretrain.datasets.transforms import PackInputs

from spformer_mm.errors import UserError
from spformer_mm.superpixels import GENERATORS


@TRANSFORMS.register_module()
class PackSuperpixels(PackInputs):
    """``PackInputs`` that adds superpixels. It must be last, to keep them aligned.

    Args:
        method: A generator's name, or ``'supplied'`` for the user's own label maps: the
            sample's ``superpixels`` entry, or else ``NAME.npy`` beside the image.
        geometry: Crops, resizes and flips to apply first. Supplied maps follow them.
        options: Passed to the generator, such as ``n``; ``'ssn'`` needs its ``checkpoint``.
    """

    def __init__(self, method: str = 'watershed', geometry: list | None = None, **options: Any):
        super().__init__()
        if method not in ('supplied', 'ssn', *GENERATORS):
            raise UserError(
                f'method is {method!r}; expected supplied, ssn, {", ".join(GENERATORS)}'
            )
        self.generator: Any = GENERATORS.get(method)
        if method == 'ssn':
            self.generator = TASK_UTILS.get('SSNGenerator')(options.pop('checkpoint', ''))
        if self.generator:
            try:  # Fail now, not in a worker.
                inspect.signature(self.generator).bind(None, **options)
            except TypeError as error:
                raise UserError(f'PackSuperpixels with method={method!r}: {error}') from error
        self.method, self.options = method, options
        self.geometry = Compose(geometry or [])

    def transform(self, results: dict) -> dict:
        if self.method == 'supplied':
            results, labels = self._transform_supplied(results)
        else:
            results = self.geometry(results)
            bgr = np.atleast_3d(results['img'])
            rgb = bgr.repeat(3, 2) if bgr.shape[2] == 1 else cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
            labels = self.generator(rgb, **self.options)
        packed = super().transform(results)
        # A narrow dtype reduces the transfer from the dataloader workers to the GPU.
        dtype = np.int16 if labels.max() < 1 << 15 else np.int32
        packed['data_samples'].set_field(torch.from_numpy(labels.astype(dtype)), 'superpixels')
        return packed

    def _transform_supplied(self, results: dict) -> tuple[dict, np.ndarray]:
        labels, source = results.get('superpixels'), results.get('img_path') or 'the image'
        if labels is None:
            source = Path(source).with_suffix('.npy')
            try:
                labels = np.load(source)
            except (OSError, ValueError, EOFError) as error:
                raise UserError(f'{source}: no readable label map ({error})') from error
        size = results['img'].shape[:2]
        if labels.dtype.kind not in 'iu' or labels.shape != tuple(results.get('ori_shape', size)):
            raise UserError(
                f"{source}: expected an integer label map of its image's size; "
                f'got {labels.dtype} with shape {labels.shape}'
            )
        if labels.shape != size or results.keys() & {'flip', 'scale_factor'}:
            raise UserError("with supplied maps, put crops and flips in PackSuperpixels' geometry")

        # Replay the same random transforms on the pixel coordinates to get each pixel's source.
        state = np.random.get_state()
        coordinates = np.indices(size, np.float32).transpose(1, 2, 0).copy()
        transformed = self.geometry({'img': coordinates, 'img_shape': size})['img']
        np.random.set_state(state)
        y, x = (
            transformed[..., axis].round().clip(0, size[axis] - 1).astype(int) for axis in range(2)
        )
        ids = np.unique(labels[y, x], return_inverse=True)[1]
        return self.geometry(results), ids.reshape(y.shape)
