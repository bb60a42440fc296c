# DeiT-T under Segmenter's mask transformer.
_base_ = 'camvid_deit_t16.py'

model = dict(
    decode_head=dict(
        _delete_=True,
        type='SegmenterMaskTransformerHead',
        channels=192,
        embed_dims=192,
        num_layers=2,
        num_heads=3,
        dropout_ratio=0.0,
        num_classes=11,
        loss_decode=dict(type='MeanCrossEntropyLoss'),
    )
)
# The linear head's 4x learning rate is too high for a deep head.
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(decode_head=dict(lr_mult=1.0))))
