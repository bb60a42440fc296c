# The base config of `spformer-mm fit` for one directory per class: SPFormer-S from DINOv2-S.
_base_ = [
    '../_base_/dinov2.py',
    '../_base_/schedules/cached_tokens.py',
    '../_base_/runtimes/common.py',
]

default_scope = 'mmpretrain'
log_processor = dict(by_epoch=False)
data_preprocessor = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True)
model = dict(
    type='CachedTokenClassifier',
    backbone=dict(
        type='SPFormer',
        arch='small',
        token_start='conv',
        prefix_tokens=1,
        out_type='cls_token',
        frozen_stages=12,
        block_layer_scale=_base_.dinov2.backbone.block_layer_scale,
        init_cfg=dict(type='PretrainedViT', model=_base_.dinov2.backbone.init_cfg.model),
    ),
    head=dict(type='LinearClsHead', num_classes=None),
)
train_dataloader = dict(
    batch_size=8,
    num_workers=0,
    sampler=dict(type='InfiniteSampler', shuffle=True),
    dataset=dict(
        type='TokenViews',
        dataset=dict(
            type='ClassFolderDataset',
            data_root=None,
            split='train',
            pipeline=[dict(type='LoadImageFromFile')],
        ),
        pipeline=[
            dict(type='RandomResizedCrop', scale=224, crop_ratio_range=(0.5, 1.0)),
            dict(type='FastRandomFlip', prob=0.5),
        ],
        views=1000,
        cached_steps=600,
        cached_batch=64,
        crop=224,
    ),
)
val_dataloader = dict(
    batch_size=8,
    num_workers=0,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        type='ClassFolderDataset',
        data_root=None,
        split='val',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='Resize', scale=224),
            dict(type='PackInputs'),
        ],
    ),
)
test_dataloader = val_dataloader
val_evaluator = test_evaluator = dict(type='Accuracy', topk=(1,))
optim_wrapper = dict(optimizer=dict(lr=1e-3))
