# SPFormer-T/16, initialized to reproduce timm's DeiT-T.
_base_ = [
    '../_base_/models/spformer_t16.py',
    '../_base_/datasets/custom.py',
    '../_base_/schedules/fine_tune_10k.py',
    '../_base_/runtimes/segmentation.py',
]

model = dict(
    data_preprocessor=dict(size_divisor=16),
    backbone=dict(img_size=512),
    decode_head=dict(num_classes=None),
    test_cfg=dict(mode='slide', crop_size=(512, 512), stride=(448, 448)),
)
optim_wrapper = dict(
    paramwise_cfg=dict(
        layer_decay=0.7,
        custom_keys=dict(
            stages=dict(lr_mult=4.0), neck=dict(lr_mult=4.0), decode_head=dict(lr_mult=4.0)
        ),
    )
)
