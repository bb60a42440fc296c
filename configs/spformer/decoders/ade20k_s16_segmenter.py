# Segmenter's mask transformer, which reads the tokens alone.
_base_ = '../ade20k_s16.py'

model = dict(
    backbone=dict(out_pixels=False),
    decode_head=dict(
        _delete_=True,
        type='SegmenterMaskTransformerHead',
        channels=384,
        embed_dims=384,
        num_layers=2,
        num_heads=6,
        dropout_ratio=0.0,
        num_classes=150,
        loss_decode=dict(type='MeanCrossEntropyLoss'),
    ),
)
