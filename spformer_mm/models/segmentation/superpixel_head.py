"""The decode head that classifies superpixels and expands their logits to pixels by Eq. 1."""

from collections.abc import Sequence
from typing import Any

from mmengine.registry import MODELS
from torch import Tensor, nn

from spformer_mm.errors import UserError
from spformer_mm.models.features import Feature, require_in_channels, select_features
from spformer_mm.ops import expand

from .association import PixelAssociation
from .reconstruction import compute_reconstruction_loss, compute_soft_labels
from .strided_head import StridedHead

_DEFAULT_IN_INDEX = (0, -1)


@MODELS.register_module()
class SuperpixelHead(StridedHead):
    """Maps pixels ``[B,Cp,H,W]`` and tokens ``[B,Cs,sh,sw]`` to logits ``[B,K,H,W]``.

    Pixel i gets ``sum_p A_ip cls_seg(token_p)`` (Eq. 1). ``options`` go to ``BaseDecodeHead``.

    Args:
        in_channels: ``(Cp, Cs)``.
        in_index: Indices of the two maps in the backbone's outputs.
        strides: Strides of the two maps in the image.
        channels: Width of the association's queries and keys.
        num_convs: Number of 3x3 convolutions that refine the pixel map; the paper has none.
        pixel_logits: Add the logits of a linear classifier of the refined pixel map.
        rebuild_weight: Weight of the label reconstruction loss, which improves boundary adherence.
    """

    def __init__(
        self,
        in_channels: Sequence[int] = (),
        in_index: Sequence[int] = _DEFAULT_IN_INDEX,
        strides: Sequence[int] = (4, 16),
        channels: int = 32,
        num_convs: int = 2,
        pixel_logits: bool = False,
        rebuild_weight: float = 0.0,
        **options: Any,
    ) -> None:
        require_in_channels(in_channels, self)
        if len(in_channels) != 2 or len(strides) != 2 or strides[1] % strides[0]:
            raise UserError(
                'in_channels and strides must have 2 entries, with strides[1] a multiple of '
                f'strides[0]; got {in_channels=}, {strides=}'
            )
        pixel_dim, token_dim = in_channels
        options = {'input_transform': 'multiple_select', **options}
        super().__init__(
            strides[0], in_channels=in_channels, in_index=in_index, channels=token_dim, **options
        )
        self.cell_size = strides[1] // strides[0]
        self.rebuild_weight = rebuild_weight
        self.associate = PixelAssociation(
            pixel_dim, token_dim, self.cell_size, channels, num_convs, self.norm_cfg
        )
        self.conv_pixels = None
        if pixel_logits:
            width = self.associate.out_channels
            self.conv_pixels = nn.Conv2d(width, self.out_channels, 1, bias=False)
            nn.init.zeros_(self.conv_pixels.weight)

    @staticmethod
    def infer_options(features: list[Feature], config: dict) -> dict:
        inputs = select_features(features, config.get('in_index', _DEFAULT_IN_INDEX))
        channels, strides = zip(*inputs, strict=True)
        if config.get('strides') is None and not 1 < strides[0] < strides[-1]:
            raise UserError(
                f'SuperpixelHead needs a fine and a coarse map, but its inputs have {strides=}; '
                "check its in_index, and SPFormer's out_pixels=True"
            )
        return {'in_channels': channels, 'strides': strides}

    def compute_logits_and_association(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Return logits ``[B,K,H,W]`` and the association ``[B,9,H,W]``, padded to whole cells."""
        pixels, tokens = self._transform_inputs(inputs)
        association, refined = self.associate(pixels, tokens)
        logits = expand(self.cls_seg(tokens), association, self.ops_backend)
        if self.conv_pixels is not None:
            logits = logits + self.conv_pixels(refined)
        return logits[..., : pixels.shape[2], : pixels.shape[3]], association

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return self.compute_logits_and_association(inputs)[0]

    def loss(self, inputs: Sequence[Tensor], batch_data_samples: list, train_cfg: Any) -> dict:
        if not self.rebuild_weight:
            return super().loss(inputs, batch_data_samples, train_cfg)
        logits, association = self.compute_logits_and_association(inputs)
        losses = self.loss_by_feat(logits, batch_data_samples)
        labels = self._stack_batch_gt(batch_data_samples)[:, 0].long()
        labels = labels.masked_fill(labels == self.ignore_index, -1)
        targets = compute_soft_labels(labels, self.num_classes, self.stride, association.shape[2:])
        loss = compute_reconstruction_loss(targets, association, self.cell_size, self.ops_backend)
        return {**losses, 'loss_rebuild': self.rebuild_weight * loss}
