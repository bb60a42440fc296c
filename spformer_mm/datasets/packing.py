"""The last step of a segmentation pipeline: samples that are cheap to send to a GPU."""

from typing import Any

import numpy as np
import torch
from mmengine.registry import TRANSFORMS
from mmengine.structures import PixelData
from mmseg.datasets.transforms import PackSegInputs
from mmseg.structures import SegDataSample


class NarrowLabelSample(SegDataSample):
    """Keeps its labels in a narrow dtype for transfer; ``to`` converts them to int64."""

    gt_sem_seg: PixelData

    def pin_memory(self) -> 'NarrowLabelSample':
        self.gt_sem_seg = PixelData(data=self.gt_sem_seg.data.pin_memory())
        return self

    def to(self, *arguments: Any, **options: Any) -> SegDataSample:
        sample = SegDataSample()
        sample.update(super().to(*arguments, **options))
        sample.gt_sem_seg = PixelData(data=sample.gt_sem_seg.data.long())
        return sample


@TRANSFORMS.register_module()
class FastPackSegInputs(PackSegInputs):
    """``PackSegInputs`` that leaves the channels interleaved: ``[C,H,W]`` is only a view."""

    def transform(self, results: dict) -> dict:
        metadata = dict(results)
        image, labels = metadata.pop('img'), metadata.pop('gt_seg_map', None)
        sample = super().transform(metadata)['data_samples']
        if labels is not None:
            compact_labels = np.ascontiguousarray(
                labels, np.uint8 if labels.dtype == np.uint8 else np.int32
            )
            sample, base_sample = NarrowLabelSample(), sample
            sample.update(base_sample)
            sample.gt_sem_seg = PixelData(data=torch.from_numpy(compact_labels)[None])
        pixels = torch.from_numpy(np.ascontiguousarray(np.atleast_3d(image)))
        return {'inputs': pixels.permute(2, 0, 1), 'data_samples': sample}
