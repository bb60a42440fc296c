"""An ``EncoderDecoder`` that predicts without materializing full-resolution logits."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import torch
from mmengine.model import BaseTTAModel
from mmengine.registry import MODELS
from mmengine.structures import PixelData
from mmseg.models import EncoderDecoder, SegDataPreProcessor
from mmseg.structures import SegDataSample
from torch import Tensor

from spformer_mm.errors import UserError
from spformer_mm.models.backbone import Backbone
from spformer_mm.models.cached_tokens import get_backbone_outputs
from spformer_mm.models.features import FeatureChain
from spformer_mm.models.spformer.backbone import SPFormer
from spformer_mm.models.upstream_inference import adapt_test_pipelines
from spformer_mm.ops import Axis, upsample, upsample_argmax
from spformer_mm.ops.grid import pad_to
from spformer_mm.ops.windows import Windows

from .reconstruction import compute_reconstruction_loss, compute_soft_labels
from .strided_head import get_class_scores

# Input pixels per batch of windows: fits a CPU's cache, and amortizes a GPU's launch overhead.
_CPU_PIXELS, _GPU_PIXELS = 1 << 18, 1 << 22
_FLIP_DIMS = {'horizontal': [-1], 'vertical': [-2], 'diagonal': [-2, -1]}


def iter_window_logits(
    forward: Callable[[Tensor], Tensor], crops: Iterable[Tensor], shape: tuple[int, int]
) -> Iterator[Tensor]:
    """Yield logits ``[B,K,h,w]`` for each crop padded to ``shape``. Crops run in batches."""
    padded = (pad_to(crop, *shape) for crop in crops)
    for first in padded:
        batch_size = (_GPU_PIXELS if first.is_cuda else _CPU_PIXELS) // first[:, 0].numel()
        remaining = list(islice(padded, max(batch_size - 1, 0)))
        logits = forward(torch.cat([first, *remaining]) if remaining else first)
        yield from logits.split(len(first))


class LazyLogitSample(SegDataSample):
    """A prediction whose ``seg_logits`` are upsampled when they are first read."""

    def unflip(self, maps: Tensor) -> Tensor:
        return maps.flip(_FLIP_DIMS[self.flip_direction]) if self.get('flip') else maps

    def upsample_logits(self) -> Tensor:
        logits = upsample(torch.as_tensor(self.coarse_logits)[None], *self.logit_axes)[0]
        return self.unflip(logits.sigmoid() if len(logits) == 1 else logits)

    @SegDataSample.seg_logits.getter
    def seg_logits(self) -> PixelData:
        if '_seg_logits' not in self:
            self.set_data({'seg_logits': PixelData(data=self.upsample_logits())})
        return self._seg_logits


@MODELS.register_module()
class FastEncoderDecoder(EncoderDecoder):
    """Merges sliding windows at the logits' stride, then upsamples and takes the argmax by tile.

    The head's ``forward`` must return the logits. Inputs are padded to a multiple of ``patch_size``
    and windows start at multiples of it, so boundaries stay aligned at every image size.
    ``train_cfg.stage_rebuild_weight`` weights a reconstruction loss on SPFormer's associations.
    The neck and the heads infer the ``in_channels`` and ``strides`` that their configs leave out.
    """

    ops_backend = 'auto'
    infers_in_channels = True

    def __init__(
        self,
        backbone: dict,
        decode_head: dict,
        neck: dict | list | None = None,
        auxiliary_head: dict | list | None = None,
        *arguments: Any,
        **options: Any,
    ) -> None:
        # The base class passes its second argument to _init_decode_head, after the backbone.
        configs = backbone, neck, decode_head, auxiliary_head
        super().__init__(backbone, configs, None, None, *arguments, **options)

    def _init_decode_head(self, configs: tuple) -> None:
        backbone, neck, decode_head, auxiliary_head = configs
        chain = FeatureChain(self.backbone, backbone.get('in_channels', 3))
        if neck is not None:
            self.neck = chain.build_neck(neck)
        super()._init_decode_head(chain.complete_config(decode_head))
        self._init_auxiliary_head(chain.complete_config(auxiliary_head))

    @property
    def cfg(self) -> Any:
        """The config from which mmseg's inference APIs, which set it, build their pipeline."""
        return self._inference_config

    @cfg.setter
    def cfg(self, config: Any) -> None:
        adapt_test_pipelines(config, getattr(self, 'dataset_meta', None))
        self._inference_config = config

    @property
    def patch_size(self) -> int:
        return (self.backbone if isinstance(self.backbone, Backbone) else Backbone).patch_size

    def loss(self, inputs: Tensor, data_samples: list) -> dict:
        weight = (self.train_cfg or {}).get('stage_rebuild_weight')
        if weight and isinstance(self.backbone, SPFormer) and self.backbone.stages:
            features, loss = self._compute_stage_loss(inputs, data_samples)
            losses = {'loss_stages': weight * loss}
        else:
            features, losses = get_backbone_outputs(self.backbone, inputs, data_samples), {}
        features = self.neck(features) if self.with_neck else features
        losses |= self._decode_head_forward_train(features, data_samples)
        if self.with_auxiliary_head:
            losses |= self._auxiliary_head_forward_train(features, data_samples)
        return losses

    def _compute_stage_loss(self, inputs: Tensor, data_samples: list) -> tuple[tuple, Tensor]:
        backbone, head, stride = self.backbone, self.decode_head, self.backbone.pixel_stride
        features, associations = backbone(inputs, with_associations=True)
        labels = torch.cat([sample.gt_sem_seg.data for sample in data_samples]).long()
        labels = labels.masked_fill(labels == head.ignore_index, -1)
        weights = torch.cat(associations, 1).float()  # [B,stages*G,9,h,w]
        targets = compute_soft_labels(labels, head.num_classes, stride, weights.shape[3:])
        targets = targets.repeat_interleave(weights.shape[1], 0)
        return features, compute_reconstruction_loss(
            targets, weights.flatten(0, 1), backbone.cell_size, self.ops_backend
        )

    def plan_windows(self, height: int, width: int) -> Windows:
        settings = self.test_cfg or {}
        if (mode := settings.get('mode', 'whole')) not in ('whole', 'slide'):
            raise UserError(f"test_cfg.mode is {mode!r}; expected 'whole' or 'slide'")
        return Windows((height, width), self.patch_size, settings)

    def compute_window_logits(
        self, crops: Iterable[Tensor], shape: tuple[int, int]
    ) -> Iterator[Tensor]:
        return iter_window_logits(self._forward, crops, shape)

    def compute_coarse_logits(self, images: Tensor) -> tuple[Tensor, int]:
        """Return logits ``[B,K,h,w]`` for the padded images ``[B,C,H,W]``, and their stride."""
        windows = self.plan_windows(*images.shape[2:])
        crops = (images[..., y, x] for y, x in windows.crops)
        logits = windows.merge_logits(self.compute_window_logits(crops, windows.shape), torch.cat)
        return logits, windows.spans[1][-1].stop // logits.shape[-1]

    def test_step(self, data: dict) -> list:
        """Predict images of different sizes separately, since padding would change the results."""
        if len({image.shape for image in data['inputs']}) == 1:
            return super().test_step(data)
        batches = [{key: data[key][i : i + 1] for key in data} for i in range(len(data['inputs']))]
        return [result for batch in batches for result in self.test_step(batch)]

    def val_step(self, data: dict) -> list:
        return self.test_step(data)

    def decode_labels(self, logits: Tensor, rows: Axis, columns: Axis) -> Tensor:
        """Map logits ``[B,K,h,w]`` to class indices ``[B,rows.size,columns.size]``."""
        scores = get_class_scores(logits, self.decode_head.threshold)
        return upsample_argmax(scores, rows, columns, self.ops_backend)

    def predict(self, inputs: Tensor, data_samples: list | None = None) -> list[SegDataSample]:
        if self.align_corners:
            return super().predict(inputs, data_samples)
        logits, stride = self.compute_coarse_logits(inputs)
        results = []
        for index, coarse in enumerate(logits):
            result = LazyLogitSample()
            if data_samples:
                result.update(data_samples[index])
            padding = result.get('img_padding_size', result.get('padding_size', (0, 0, 0, 0)))
            left, right, top, bottom = map(int, padding)
            height, width = inputs.shape[2] - top - bottom, inputs.shape[3] - left - right
            rows, columns = result.get('ori_shape', (height, width))[:2]
            row_axis = Axis(rows, height / rows / stride, top / stride)
            axes = row_axis, Axis(columns, width / columns / stride, left / stride)
            result.set_metainfo({'logit_axes': axes})
            result.coarse_logits = coarse
            labels = result.unflip(self.decode_labels(coarse[None], *axes))
            result.pred_sem_seg = PixelData(data=labels)
            results.append(result)
        return results


@MODELS.register_module()
class MeanProbabilityTTA(BaseTTAModel):
    """``SegTTAModel`` that holds one view's logits at a time, and applies a sigmoid only once."""

    def merge_preds(self, data_samples_list: list) -> list[SegDataSample]:
        merged = []
        for views in data_samples_list:
            total: Any = 0
            for view in views:
                lazy = isinstance(view, LazyLogitSample)
                scores = view.upsample_logits() if lazy else view.seg_logits.data
                total += scores if len(scores) == 1 else scores.softmax(0)
            if len(total) == 1:
                labels = (total / len(views) > self.module.decode_head.threshold).long()
            else:
                labels = total.argmax(0, keepdim=True)
            result = SegDataSample(metainfo=views[0].metainfo)
            result.pred_sem_seg = PixelData(data=labels)
            if 'gt_sem_seg' in views[0]:
                result.gt_sem_seg = views[0].gt_sem_seg
            merged.append(result)
        return merged


@MODELS.register_module()
class AsyncSegDataPreProcessor(SegDataPreProcessor):
    """``SegDataPreProcessor`` without host synchronization."""

    def __init__(self, bgr_to_rgb: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self._non_blocking = True
        self.flips_channels = bgr_to_rgb

    def forward(self, data: dict, training: bool = False) -> dict:
        if not training and len(shapes := {tuple(x.shape) for x in data['inputs']}) > 1:
            raise UserError(f'testing images of different shapes needs batch_size=1; got {shapes}')
        if self.flips_channels:
            # The upstream class indexes with a list, which needs a blocking copy to the device.
            images = self.cast_data(data['inputs'])
            data = {**data, 'inputs': [x.flip(0) if len(x) == 3 else x for x in images]}
        return super().forward(data, training)
