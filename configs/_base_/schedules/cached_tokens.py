# A short run on cached tokens. If the backbone is not frozen, later steps fine-tune it.
_base_ = 'adamw_160k.py'

optim_wrapper = dict(
    optimizer=dict(lr=6e-3, betas=(0.9, 0.99)),
    paramwise_cfg=dict(
        layer_decay=0.8, custom_keys={'backbone': dict(lr_mult=0.015), 'neck.0': dict(lr_mult=0.17)}
    ),
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.04, end=25, by_epoch=False),
    dict(type='PolyLR', power=1.0, by_epoch=False),
]
train_cfg = dict(max_iters=600, val_interval=10**9)
default_hooks = dict(logger=dict(interval=20), checkpoint=dict(max_keep_ckpts=1, save_best=None))
custom_hooks = [dict(type='CacheTokensHook')]
find_unused_parameters = True  # Cached steps do not reach the backbone.
randomness = dict(seed=0)
auto_scale_lr = dict(base_batch_size=4)
