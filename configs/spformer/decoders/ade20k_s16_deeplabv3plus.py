# DeepLabV3+, which reads strides 4 and 16.
_base_ = '../ade20k_s16.py'

model = dict(
    neck=dict(type='SuperpixelPyramid', out_channels=256, strides=(4, 16)),
    decode_head=dict(
        _delete_=True,
        type='DepthwiseSeparableASPPHead',
        in_index=1,
        channels=256,
        dilations=(1, 6, 12, 18),
        c1_in_channels=256,
        c1_channels=48,
        norm_cfg=dict(type='SyncBN'),
        num_classes=150,
        loss_decode=dict(type='MeanCrossEntropyLoss'),
    ),
)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(neck=dict(lr_mult=10.0))))
