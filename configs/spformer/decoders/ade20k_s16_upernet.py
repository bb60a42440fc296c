# UPerNet.
_base_ = '../ade20k_s16.py'

model = dict(
    backbone=dict(out_indices=(2, 5, 8, 11)),
    neck=dict(type='SuperpixelPyramid', out_channels=256),
    decode_head=dict(
        _delete_=True,
        type='UPerHead',
        in_index=[0, 1, 2, 3],
        channels=256,
        norm_cfg=dict(type='SyncBN'),
        num_classes=150,
        loss_decode=dict(type='MeanCrossEntropyLoss'),
    ),
)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(neck=dict(lr_mult=10.0))))
