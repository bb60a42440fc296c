# DeiT-T under UPerNet, 96 channels wide, so that a CPU can train it.
_base_ = 'camvid_deit_t16.py'

model = dict(
    backbone=dict(out_indices=(2, 5, 8, 11)),
    neck=dict(type='MultiLevelNeck', in_channels=[192] * 4, out_channels=96, scales=[4, 2, 1, 0.5]),
    decode_head=dict(
        _delete_=True,
        type='UPerHead',
        in_channels=[96] * 4,
        in_index=[0, 1, 2, 3],
        channels=96,
        norm_cfg=dict(type='SyncBN'),
        num_classes=11,
        loss_decode=dict(type='MeanCrossEntropyLoss'),
    ),
)
# The linear head's 4x learning rate is too high for a deep head.
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(decode_head=dict(lr_mult=1.0))))
