# SPFormer-S/16, initialized to reproduce timm's DeiT-S.
_base_ = [
    '../_base_/models/spformer_s16.py',
    '../_base_/datasets/pascal_context.py',
    '../_base_/schedules/adamw_40k.py',
    '../_base_/runtimes/segmentation.py',
]

model = dict(
    data_preprocessor=dict(size=(480, 480)),
    backbone=dict(img_size=480),
    decode_head=dict(num_classes=59),
    test_cfg=dict(mode='slide', crop_size=(480, 480), stride=(320, 320)),
)
# Layers without pretrained weights use 10x the learning rate.
optim_wrapper = dict(
    paramwise_cfg=dict(custom_keys=dict(stages=dict(lr_mult=10.0), decode_head=dict(lr_mult=10.0)))
)
