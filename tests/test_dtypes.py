"""No model or command creates a float64 tensor, which Apple's MPS backend rejects."""

import traceback
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.config import ConfigDict
from torch.utils._python_dispatch import TorchDispatchMode

import spformer_mm

from .fitting.test_fit import TINY_SEGMENTOR, set_schedule  # noqa: F401
from .support import ARCH, build_from_config, build_seg_samples, run


class Float64Recorder(TorchDispatchMode):
    """Records the function that creates each float64 tensor."""

    def __init__(self):
        super().__init__()
        self.creators = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        outputs = result if isinstance(result, tuple | list) else [result]
        if any(torch.is_tensor(output) and output.dtype == torch.float64 for output in outputs):
            frames = traceback.extract_stack()[:-1]
            self.creators.add([f.name for f in frames if 'torch' not in Path(f.filename).parts][-1])
        return result


@pytest.mark.parametrize(
    'config',
    [
        dict(type='LearnedPositionSPFormer', arch=ARCH, locality=True),
        dict(type='SuperTokenViT', arch=ARCH),
        dict(type='PlainViT', arch=ARCH),
        dict(type='HierarchicalSPFormer', widths=(8, 8, 8, 8), depths=(1, 1, 1, 1)),
        dict(type='SPNet', widths=(6, 8, 8), depths=(1, 1, 1), grids=(8, 4, 2)),
        dict(type='SSN'),
    ],
    ids=lambda config: config['type'],
)
def test_forward_uses_no_float64(config):
    label_maps = [torch.randint(50, (2, 40, 48))] if config['type'] == 'SPNet' else []
    with Float64Recorder() as recorder:
        build_from_config(config)(torch.randn(2, 3, 40, 48), *label_maps)
    assert not recorder.creators


def test_loss_with_npy_class_weight_uses_no_float64():
    np.save('weights.npy', np.array([0.5, 1.0, 2.0]))
    loss = dict(type='CrossEntropyLoss', class_weight='weights.npy', avg_non_ignore=True)
    head = dict(type='SuperpixelHead', in_channels=(8, 24), num_classes=3, rebuild_weight=1.0)
    config = ConfigDict(
        type='FastEncoderDecoder',
        backbone=dict(type='SPFormer', arch=ARCH, out_pixels=True),
        decode_head=dict(head, loss_decode=loss),
        train_cfg=dict(stage_rebuild_weight=1.0),
    )
    model, samples = build_from_config(config), build_seg_samples(torch.randint(3, (2, 40, 48)))
    assert model.decode_head.class_weight_0.dtype == torch.float32
    with Float64Recorder() as recorder:
        sum(model.loss(torch.randn(2, 3, 40, 48), samples).values()).backward()
    assert not recorder.creators


def test_commands_use_no_float64(train, scenes, trained_classifier, set_schedule):  # noqa: F811
    set_schedule(4, 2, 1)
    images = scenes / 'images/val'
    with Float64Recorder() as recorder:
        assert train() == 0
        assert run('test', 'run/iter_4.pth', '--tta', '--report') == 0
        assert run('predict', 'run/iter_4.pth', images, '--confidence') == 0
        assert run('test', trained_classifier) == 0
        assert run('predict', trained_classifier, images, '--out', 'classes') == 0
        spformer_mm.fit(scenes, options=TINY_SEGMENTOR)
    # mmengine's timestamp, and the final ratios of pixel counts that are already on the host
    assert recorder.creators == {'setup_env', 'total_area_to_metrics'}
