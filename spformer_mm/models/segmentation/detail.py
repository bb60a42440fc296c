"""The neck that gives SuperpixelHead a pixel map at stride 2, for thin objects."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmcv.cnn import build_norm_layer
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from torch import Tensor, nn

from spformer_mm.errors import UserError
from spformer_mm.models.features import Feature, require_in_channels
from spformer_mm.ops.grid import ceil_div, pad_to_multiple

from .association import SYNC_NORM, build_conv_layers


@MODELS.register_module()
class PixelDetail(BaseModule):
    """A two-level U-Net on the image, whose stride-4 level adds the backbone's pixel map.

    Maps ``(image [B,C,H,W], pixels [B,Cp,H/4,W/4], *tokens)`` to
    ``(detail [B,out_channels,H/2,W/2], *tokens)``. ``in_channels`` is ``(C, Cp)``, or ``(C,)``
    for a backbone without a pixel map.
    """

    def __init__(
        self,
        in_channels: Sequence[int] = (),
        out_channels: int = 32,
        norm_cfg: dict | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(init_cfg)
        require_in_channels(in_channels, self)
        self.in_channels, self.out_channels = tuple(in_channels), out_channels
        image_dim, pixel_dim = (*in_channels, out_channels)[:2]
        fine_dim, norm_cfg = out_channels // 2, norm_cfg or SYNC_NORM
        self.fine = build_conv_layers(image_dim, fine_dim, 2, norm_cfg, stride=2)
        self.down: nn.Module = nn.Conv2d(fine_dim, pixel_dim, 2, 2)
        if len(in_channels) == 1:
            self.down = build_conv_layers(fine_dim, pixel_dim, 1, norm_cfg, stride=2)
        self.coarse = build_conv_layers(pixel_dim, out_channels, 2, norm_cfg)
        self.up = nn.Conv2d(out_channels, 4 * out_channels, 1, bias=False)
        self.skip = nn.Conv2d(fine_dim, out_channels, 1, bias=False)
        self.norm = build_norm_layer(norm_cfg, out_channels)[1]

    @staticmethod
    def infer_options(features: list[Feature], config: dict) -> dict:
        if features[0].stride != 1:
            raise UserError('PixelDetail needs the image as its first input: set out_image=True')
        has_pixels = len(features) > 2 and features[1].stride < features[-1].stride
        return {'in_channels': tuple(channels for channels, _ in features[: 1 + has_pixels])}

    def get_output_features(self, features: list[Feature]) -> list[Feature]:
        return [Feature(self.out_channels, 2), *features[len(self.in_channels) :]]

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        widths = tuple(maps.shape[1] for maps in inputs[: len(self.in_channels)])
        if len(inputs) <= len(widths) or widths != self.in_channels:
            raise UserError(
                f"PixelDetail's in_channels is {self.in_channels}, but the backbone gives "
                f'{widths}; SPFormer needs out_image=True and out_pixels=True'
            )
        (images, *pixels), tokens = inputs[: len(widths)], inputs[len(widths) :]
        if pixels and any(ceil_div(images.shape[dim], 4) != pixels[0].shape[dim] for dim in (2, 3)):
            sizes = f'{list(pixels[0].shape[2:])} for an image of {list(images.shape[2:])}'
            raise UserError(f'PixelDetail expects a pixel map at stride 4; got {sizes}')
        fine = self.fine(pad_to_multiple(images, 4).contiguous(memory_format=torch.channels_last))
        context = F.pixel_shuffle(self.up(self.coarse(sum(pixels, self.down(fine)))), 2)
        detail = self.norm(self.skip(fine) + context).relu_()
        height, width = (ceil_div(length, 2) for length in images.shape[2:])
        return (detail[..., :height, :width], *tokens)
