# The paper's optimizer for segmentation, at a total batch size of 16.
# The learning rate decay ends at max_iters.
optim_wrapper = dict(
    type='OptimWrapper',
    constructor='FusedOptimConstructor',
    optimizer=dict(type='AdamW', lr=6e-5, weight_decay=0.01),
    paramwise_cfg=dict(
        flat_decay_mult=0.0,
        custom_keys=dict(
            pos_embed=dict(decay_mult=0.0),
            prefix=dict(decay_mult=0.0),
            position_bias=dict(decay_mult=0.0),
            cls_emb=dict(decay_mult=0.0),
        ),
    ),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=1e-3, end=1500, by_epoch=False),
    dict(type='PolyLR', power=1.0, by_epoch=False),
]
train_cfg = dict(type='IterBasedTrainLoop', max_iters=160000, val_interval=16000)
val_cfg = dict(type='ValLoop')
test_cfg = dict(type='TestLoop')
default_hooks = dict(
    logger=dict(type='LoggerHook', interval=50, log_metric_by_epoch=False),
    checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=2000, max_keep_ckpts=3),
)
auto_scale_lr = dict(enable=False, base_batch_size=16)
