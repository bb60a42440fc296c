# The base config of `spformer-mm fit`, which sets the scale, views, steps and frozen layers.
_base_ = [
    '../_base_/models/frozen_dinov2.py',
    '../_base_/datasets/custom_views.py',
    '../_base_/schedules/cached_tokens.py',
    '../_base_/runtimes/segmentation.py',
]

model = dict(
    data_preprocessor=dict(size_divisor=16),
    decode_head=dict(num_classes=None),
    test_cfg=dict(mode='slide', crop_size=(640, 640), stride=(576, 576), even=True),
)
