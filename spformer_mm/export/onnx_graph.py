"""Registered modules that run an exported ONNX file, so that every command accepts one."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from spformer_mm.models.backbone import Backbone
from spformer_mm.models.segmentation.strided_head import StridedHead


@MODELS.register_module()
class OnnxGraph(Backbone):
    """A backbone that returns the logits. Its only buffer is the ONNX file, of ``size`` bytes.

    Args:
        gain, offset: Per band, the affine map from normalized values to the graph's input.
        takes_bgr: Whether the preprocessor outputs BGR, which the graph takes as RGB.
    """

    graph: Tensor

    def __init__(
        self, size: int, gain: list, offset: list, takes_bgr: bool, patch_size: int = 1
    ) -> None:
        super().__init__()
        self.register_buffer('graph', torch.empty(size, dtype=torch.uint8))
        self.gain, self.offset = (np.array(v, np.float32)[:, None, None] for v in (gain, offset))
        self.takes_bgr, self.patch_size = takes_bgr, patch_size

    @cached_property
    def session(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        # Spinning idle threads would compete with PyTorch's postprocessing for the cores.
        options.add_session_config_entry('session.force_spinning_stop', '1')
        content = self.graph.cpu().numpy().tobytes()
        return onnxruntime.InferenceSession(content, options, ['CPUExecutionProvider'])

    def forward(self, images: Tensor, superpixels: Tensor | None = None) -> tuple[Tensor]:
        normalized = images.float().cpu().numpy()[:, :: -1 if self.takes_bgr else 1]
        inputs = {'image': normalized * self.gain + self.offset}
        if superpixels is not None:
            inputs['superpixels'] = superpixels.long().cpu().numpy()
        output_names = [self.session.get_outputs()[-1].name]
        (logits,) = self.session.run(output_names, inputs)
        return (torch.from_numpy(logits).to(images.device),)


@MODELS.register_module()
class GivenLogitsHead(StridedHead):
    """An identity decode head for the logits of an ``OnnxGraph``."""

    def __init__(self, **options: Any) -> None:
        super().__init__(1, in_channels=1, channels=1, **options)
        self.conv_seg = nn.Identity()

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return inputs[-1]
