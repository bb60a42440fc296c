auto_scale_lr = dict(base_batch_size=4, enable=False)
custom_imports = dict(imports=[
    'spformer_mm',
])
default_hooks = dict(
    checkpoint=dict(
        by_epoch=False, interval=36, max_keep_ckpts=3, type='CheckpointHook'),
    logger=dict(interval=50, log_metric_by_epoch=False, type='LoggerHook'))
default_scope = 'mmseg'
env_cfg = dict(
    cudnn_benchmark=False,
    dist_cfg=dict(backend='nccl'),
    mp_cfg=dict(mp_start_method='fork', opencv_num_threads=0))
launcher = 'none'
load_from = None
log_level = 'INFO'
log_processor = dict(by_epoch=False)
model = dict(
    backbone=dict(
        arch=dict(
            cross_heads=2, depth=3, embed_dims=8, num_heads=2, pixel_dims=4),
        img_size=32,
        init_cfg=None,
        layer_scale=0.1,
        locality=True,
        out_image=True,
        out_pixels=True,
        pixel_dims=4,
        prefix_tokens=1,
        token_start='conv',
        type='SPFormer'),
    data_preprocessor=dict(
        bgr_to_rgb=True,
        mean=[
            123.675,
            116.28,
            103.53,
        ],
        seg_pad_val=255,
        size_divisor=16,
        std=[
            58.395,
            57.12,
            57.375,
        ],
        type='AsyncSegDataPreProcessor'),
    decode_head=dict(
        channels=4,
        in_channels=(
            4,
            8,
        ),
        num_classes=4,
        num_convs=0,
        pixel_logits=True,
        strides=(
            2,
            16,
        ),
        type='SuperpixelHead'),
    neck=dict(in_channels=(
        3,
        4,
    ), out_channels=4, type='PixelDetail'),
    test_cfg=dict(crop_size=(
        512,
        512,
    ), mode='slide', stride=(
        448,
        448,
    )),
    train_cfg=dict(stage_rebuild_weight=1.0),
    type='FastEncoderDecoder')
ops_backend = 'auto'
optim_wrapper = dict(
    constructor='FusedOptimConstructor',
    optimizer=dict(lr=0.02, type='AdamW', weight_decay=0.01),
    paramwise_cfg=dict(
        custom_keys=dict(
            cls_emb=dict(decay_mult=0.0),
            decode_head=dict(lr_mult=4.0),
            neck=dict(lr_mult=4.0),
            pos_embed=dict(decay_mult=0.0),
            position_bias=dict(decay_mult=0.0),
            prefix=dict(decay_mult=0.0),
            stages=dict(lr_mult=4.0)),
        flat_decay_mult=0.0,
        layer_decay=0.7),
    type='OptimWrapper')
param_scheduler = [
    dict(by_epoch=False, power=1.0, type='PolyLR'),
]
precision = 'auto'
randomness = dict(seed=3)
resume = False
sync_bn = 'torch'
test_cfg = dict(type='TestLoop')
test_dataloader = dict(
    batch_size=1,
    dataset=dict(
        data_root='scenes',
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations'),
            dict(type='PackSegInputs'),
        ],
        split='val',
        type='FolderDataset'),
    num_workers=0,
    sampler=dict(shuffle=False, type='DefaultSampler'))
test_evaluator = dict(type='ExactIoUMetric')
test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations'),
    dict(type='PackSegInputs'),
]
train_cfg = dict(max_iters=40, type='IterBasedTrainLoop', val_interval=1000)
train_dataloader = dict(
    batch_size=2,
    dataset=dict(
        bands=dict(bits=None, count=3, dtype='uint8', high=(), low=()),
        data_root='scenes',
        held_out=None,
        image_bits=None,
        labels=None,
        mask_orientation=None,
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations'),
            dict(
                cat_max_ratio=0.75,
                crop_size=(
                    512,
                    512,
                ),
                ratio_range=(
                    0.5,
                    2.0,
                ),
                type='RandomScaleCrop'),
            dict(prob=0.5, type='FastRandomFlip'),
            dict(type='FastPhotoMetricDistortion'),
            dict(type='FastPackSegInputs'),
        ],
        reading=None,
        split='train',
        splits=(
            'train',
            'val',
        ),
        type='FolderDataset'),
    num_workers=0,
    pin_memory=True,
    sampler=dict(shuffle=True, type='InfiniteSampler'))
train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='LoadAnnotations'),
    dict(
        cat_max_ratio=0.75,
        crop_size=(
            512,
            512,
        ),
        ratio_range=(
            0.5,
            2.0,
        ),
        type='RandomScaleCrop'),
    dict(prob=0.5, type='FastRandomFlip'),
    dict(type='FastPhotoMetricDistortion'),
    dict(type='FastPackSegInputs'),
]
tta_model = dict(type='MeanProbabilityTTA')
tta_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(
        transforms=[
            [
                dict(keep_ratio=True, scale_factor=0.75, type='Resize'),
                dict(keep_ratio=True, scale_factor=1.0, type='Resize'),
                dict(keep_ratio=True, scale_factor=1.25, type='Resize'),
            ],
            [
                dict(prob=0.0, type='RandomFlip'),
                dict(prob=1.0, type='RandomFlip'),
            ],
            [
                dict(type='LoadAnnotations'),
            ],
            [
                dict(type='PackSegInputs'),
            ],
        ],
        type='TestTimeAug'),
]
val_cfg = dict(type='ValLoop')
val_dataloader = dict(
    batch_size=1,
    dataset=dict(
        bands=dict(bits=None, count=3, dtype='uint8', high=(), low=()),
        data_root='scenes',
        held_out=None,
        image_bits=None,
        labels=None,
        mask_orientation=None,
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations'),
            dict(type='PackSegInputs'),
        ],
        reading=None,
        split='val',
        splits=(
            'train',
            'val',
        ),
        type='FolderDataset'),
    num_workers=0,
    sampler=dict(shuffle=False, type='DefaultSampler'))
val_evaluator = dict(type='ExactIoUMetric')
visualizer = dict(
    type='FastSegVisualizer', vis_backends=[
        dict(type='LocalVisBackend'),
    ])
work_dir = 'run'
