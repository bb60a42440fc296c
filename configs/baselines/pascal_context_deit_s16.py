# DeiT-S, a linear classifier and bilinear upsampling.
_base_ = [
    '../_base_/models/deit_s16.py',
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
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(decode_head=dict(lr_mult=10.0))))
