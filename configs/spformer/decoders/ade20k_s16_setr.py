# SETR's progressive upsampling, which reads the tokens alone.
_base_ = '../ade20k_s16.py'

model = dict(
    backbone=dict(out_pixels=False),
    decode_head=dict(
        _delete_=True,
        type='SETRUPHead',
        channels=256,
        num_convs=2,
        up_scale=2,
        dropout_ratio=0.0,
        norm_cfg=dict(type='SyncBN'),
        num_classes=150,
        loss_decode=dict(type='MeanCrossEntropyLoss'),
    ),
)
