# The config of `spformer-mm demo`: a small SPFormer, from random weights.
_base_ = [
    '../_base_/models/segmentor.py',
    '../_base_/datasets/custom.py',
    '../_base_/schedules/fine_tune_10k.py',
    '../_base_/runtimes/segmentation.py',
]

model = dict(
    data_preprocessor=dict(size_divisor=16),
    backbone=dict(
        type='SPFormer',
        arch=dict(embed_dims=96, num_heads=3, pixel_dims=32, cross_heads=2, depth=3),
        img_size=128,
        stem='conv',
        layer_scale=0.1,
        out_pixels=True,
    ),
    decode_head=dict(
        type='SuperpixelHead',
        num_classes=None,
        num_convs=1,
        rebuild_weight=1.0,
    ),
    test_cfg=dict(mode='slide', crop_size=(512, 512), stride=(384, 384)),
)
train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations'),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackSegInputs'),
]
train_dataloader = dict(batch_size=8, num_workers=0, dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(num_workers=0)
test_dataloader = val_dataloader
optim_wrapper = dict(optimizer=dict(lr=3e-3))
train_cfg = dict(max_iters=600)
randomness = dict(seed=0)
