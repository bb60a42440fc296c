"""Ablations: the same model without one component, trained for the same number of steps."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch.nn.functional as F
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.registry import MODELS
from torch import Tensor

from spformer_mm.apis.training import train
from spformer_mm.config.loading import load_config, set_data_root
from spformer_mm.models.segmentation.superpixel_head import SuperpixelHead

CROSS_ATTENTION_STEPS = 300


@MODELS.register_module()
class BilinearHead(SuperpixelHead):
    """The control: the same pixel branch, with bilinear upsampling for the association."""

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        pixels, tokens = self._transform_inputs(inputs)
        upsampled = F.interpolate(
            self.cls_seg(tokens), scale_factor=self.cell_size, mode='bilinear'
        )
        return upsampled[..., : pixels.shape[2], : pixels.shape[3]] + self.conv_pixels(pixels)


def _remove_pixel_branch(model: dict) -> None:
    model['neck'] = model['neck'][:1]
    strides = 2, model['data_preprocessor']['size_divisor']
    model['decode_head'].update(type='BilinearTokenHead', strides=strides)


@MODELS.register_module()
class BilinearTokenHead(SuperpixelHead):
    """The control with no pixel branch. Its logits and loss stay at stride 2."""

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return F.interpolate(self.cls_seg(inputs[-1]), scale_factor=self.cell_size, mode='bilinear')


HEADS = {
    'association': lambda model: None,
    'bilinear': lambda model: model['decode_head'].update(type='BilinearHead'),
    'no pixel branch': _remove_pixel_branch,
}


class _CacheValidationTokensHook(Hook):
    """The ViT is frozen, so all ablations share their validation tokens."""

    outputs: dict = {}  # noqa: RUF012

    def before_val(self, runner: Any) -> None:
        backbone = runner.bare_model.backbone
        forward = backbone.forward

        def run_cached_forward(images: Tensor) -> tuple[Tensor, ...]:
            key = (images.shape, hash(images.numpy().tobytes()))
            if key not in self.outputs:
                self.outputs[key] = forward(images)[1:]
            return (images, *self.outputs[key])

        backbone.forward = run_cached_forward


def _train_and_validate(config: Config, *hooks: Hook) -> dict:
    with tempfile.TemporaryDirectory() as config.work_dir:
        runner = train(config, hooks=hooks, quiet=True)
    return {'mIoU': runner.history['validation mIoU'][-1][1]}


def run_head_ablation(kind: str, fit_directory: Path, seed: int) -> dict:
    """Train the config that ``fit`` wrote to ``fit_directory``, with ``HEADS[kind]``."""
    config = load_config(fit_directory / 'fit.py', {'randomness.seed': seed})
    config.val_dataloader.dataset.pop('indices', None)
    HEADS[kind](config.model)
    is_frozen = config.model.backbone.frozen_stages > 0
    return _train_and_validate(config, *[_CacheValidationTokensHook()] * is_frozen)


def run_cross_attention_ablation(
    camvid: Path, patch_size: int, has_stages: bool, seed: int, layer_scale: float = 1e-5
) -> dict:
    """Train ``camvid_t16`` briefly, with a token stride of ``patch_size``."""
    options = {
        'randomness.seed': seed,
        'train_cfg.max_iters': CROSS_ATTENTION_STEPS,
        'model.backbone.layer_scale': layer_scale,
        'model.backbone.cell_size': patch_size // 4,
        'model.decode_head.strides': (2, patch_size),
        'model.data_preprocessor.size_divisor': patch_size,
        **({} if has_stages else {'model.backbone.stage_blocks': ()}),
    }
    config = load_config('spformer/camvid_t16', options)
    set_data_root(config, str(camvid))
    return _train_and_validate(config)
