"""SPNet: convolutions on pixels, superpixel pooling, then PointConv."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from spformer_mm.errors import UserError
from spformer_mm.models.backbone import Backbone
from spformer_mm.models.features import Feature, build_feature_info
from spformer_mm.ops.point_features import segment_mean

from .cloud import PointCloud, pool_superpixels
from .downsampling import Downsample
from .point_conv import PlainBlock, ResidualBlock, build_pointwise_layer


class Points(NamedTuple):
    features: Tensor  # [T,C]
    cloud: PointCloud


@MODELS.register_module()
class SPNet(Backbone):
    """The SPNet backbone. The defaults are a reconstruction of the paper's ImageNet network.

    Args:
        hidden_units: Width of each PointConv's MLP: 8, or 4 for SPNet-lite.
        stem_channels: Widths of the 3x3 convolutions before pooling. The first has stride 2.
        grids: Per stage, the side length of the downsampling grid. The first stage keeps
            every superpixel; its entry only scales the local coordinates.
        neighbours: K, the number of nearest neighbors in Eq. 2.
        downsample: ``'grid-mean'``, ``'grid-max'``, ``'grid-mid'``, ``'random'`` or ``'fps'``.
        residual: Use three-layer residual blocks instead of single PointConv layers.
        out_channels: Width of a final pointwise layer, or None to omit it.
    """

    ops_backend = 'auto'

    def __init__(
        self,
        in_channels: int = 3,
        hidden_units: int = 8,
        stem_channels: Sequence[int] = (32, 32),
        widths: Sequence[int] = (128, 256, 512),
        depths: Sequence[int] = (3, 9, 5),
        grids: Sequence[int] = (28, 14, 7),
        neighbours: int = 9,
        downsample: str = 'grid-mean',
        residual: bool = True,
        out_channels: int | None = 1024,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(init_cfg)
        if not len(widths) == len(depths) == len(grids):
            raise UserError(
                f'expected one entry per stage in each of {widths=}, {depths=}, {grids=}'
            )
        self.grids, self.num_neighbors = grids, neighbours
        self.stem_stride = 2 if stem_channels else 1
        self.stem, channels = nn.Sequential(), in_channels
        for index, width in enumerate(stem_channels):
            conv = nn.Conv2d(channels, width, 3, 1 if index else self.stem_stride, 1, bias=False)
            self.stem.extend(nn.Sequential(conv, nn.BatchNorm2d(width), nn.ReLU(inplace=True)))
            channels = width
        self.downsamples = nn.ModuleList(Downsample(downsample, grid) for grid in grids[1:])
        self.stages = nn.ModuleList()
        block = ResidualBlock if residual else PlainBlock
        for width, depth in zip(widths, depths, strict=True):
            inputs = [channels] + [width] * (depth - 1)
            self.stages.append(nn.ModuleList(block(c, width, hidden_units) for c in inputs))
            channels = width
        self.feature_info = build_feature_info(
            [Feature(out_channels or channels, self.stem_stride)]
        )
        self.last: nn.Module = nn.Identity()
        if out_channels:
            self.last = build_pointwise_layer(channels, out_channels).append(nn.ReLU(inplace=True))

    def compute_stage_outputs(self, images: Tensor, superpixels: Tensor) -> list[Points]:
        """Return each stage's points, for images ``[B,C,H,W]`` and label maps ``[B,H,W]``."""
        if (shape := superpixels.shape) != (expected := (images.shape[0], *images.shape[2:])):
            raise UserError(f'superpixels has shape {list(shape)}; expected {list(expected)}')
        pixels = self.stem(images.contiguous(memory_format=torch.channels_last))
        strided_labels = superpixels[:, :: self.stem_stride, :: self.stem_stride]
        features, cloud, _ = pool_superpixels(pixels, strided_labels)
        outputs = []
        for index, (stage, grid) in enumerate(zip(self.stages, self.grids, strict=True)):
            if index:
                features, cloud = self.downsamples[index - 1](features, cloud)
            neighborhood = cloud.find_neighborhood(self.num_neighbors, grid, self.ops_backend)
            for block in stage.children():
                features = block(features, neighborhood)
            outputs.append(Points(features, cloud))
        return [*outputs[:-1], Points(self.last(features), cloud)]

    @staticmethod
    def pool(points: Points) -> Tensor:
        return segment_mean(points.features, points.cloud.image_indices, points.cloud.batch_size)

    def forward(self, images: Tensor, superpixels: Tensor) -> tuple[Tensor]:
        """Return the mean of each image's final point features, ``([B,C],)``."""
        return (self.pool(self.compute_stage_outputs(images, superpixels)[-1]),)
