# Fine-tuning a ViT on a small dataset, at a total batch size of 4.
_base_ = 'adamw_160k.py'

optim_wrapper = dict(optimizer=dict(lr=7.5e-4))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.02, end=50, by_epoch=False),
    dict(type='PolyLR', power=1.0, by_epoch=False),
]
train_cfg = dict(max_iters=10000, val_interval=1000)
default_hooks = dict(checkpoint=dict(interval=1000))
auto_scale_lr = dict(base_batch_size=4)
