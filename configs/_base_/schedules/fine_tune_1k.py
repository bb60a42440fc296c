# A fine-tuning run that is short enough for a CPU.
_base_ = 'fine_tune_10k.py'

optim_wrapper = dict(optimizer=dict(lr=1.5e-3), paramwise_cfg=dict(layer_decay=0.7))
train_cfg = dict(max_iters=1000, val_interval=1000)
default_hooks = dict(checkpoint=dict(interval=250))
randomness = dict(seed=0)
