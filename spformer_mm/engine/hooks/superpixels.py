"""Logging learned superpixels during validation."""

from typing import Any

import torch
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from spformer_mm.indexing.bands import to_display_bgr
from spformer_mm.models.segmentation.inspection import extract_associations
from spformer_mm.visualization.drawing import draw_boundaries, draw_contact_sheet


@HOOKS.register_module()
class SuperpixelVisualizationHook(Hook):
    """Logs the superpixels of the first image of each of the first ``count`` val batches."""

    def __init__(self, count: int = 4) -> None:
        self.count = count

    @master_only
    @torch.no_grad()
    def after_val_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if batch_idx >= self.count:
            return
        model, pixels = getattr(runner.model, 'module', runner.model), data_batch['inputs'][0]
        inputs = model.data_preprocessor({'inputs': [pixels]})['inputs']
        associations = extract_associations(model, inputs, pixels.shape[1:])
        image = to_display_bgr(pixels.permute(1, 2, 0).cpu().numpy())
        panels = [
            draw_boundaries(image, item.compute_label_map()) for item in associations.values()
        ]
        sheet = draw_contact_sheet([panels], list(associations))
        runner.visualizer.add_image(f'superpixels_{batch_idx}', sheet[..., ::-1], runner.iter)
