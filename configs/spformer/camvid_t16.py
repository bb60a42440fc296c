# SPFormer-T/16, initialized to reproduce timm's DeiT-T.
_base_ = [
    '../_base_/models/spformer_t16.py',
    '../_base_/datasets/camvid.py',
    '../_base_/schedules/fine_tune_1k.py',
    '../_base_/runtimes/segmentation.py',
]

model = dict(
    data_preprocessor=dict(size_divisor=16),
    backbone=dict(img_size=224),
    decode_head=dict(num_classes=11, rebuild_weight=1.0),
    test_cfg=dict(mode='slide', crop_size=(224, 224), stride=(144, 128)),
)
optim_wrapper = dict(
    paramwise_cfg=dict(
        custom_keys=dict(
            stages=dict(lr_mult=4.0), neck=dict(lr_mult=4.0), decode_head=dict(lr_mult=4.0)
        )
    )
)
