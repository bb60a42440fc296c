# SPFormer-S/16, initialized to reproduce timm's DeiT-S.
_base_ = [
    '../_base_/models/spformer_s16.py',
    '../_base_/datasets/ade20k.py',
    '../_base_/schedules/adamw_160k.py',
    '../_base_/runtimes/segmentation.py',
]

model = dict(
    data_preprocessor=dict(size=(512, 512)),
    backbone=dict(img_size=512),
    decode_head=dict(num_classes=150),
    test_cfg=dict(mode='slide', crop_size=(512, 512), stride=(336, 336)),
)
# Layers without pretrained weights use 10x the learning rate.
optim_wrapper = dict(
    paramwise_cfg=dict(custom_keys=dict(stages=dict(lr_mult=10.0), decode_head=dict(lr_mult=10.0)))
)
