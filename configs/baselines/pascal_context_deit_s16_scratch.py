# The DeiT-S baseline, from random weights.
_base_ = 'pascal_context_deit_s16.py'

model = dict(backbone=dict(init_cfg=None))
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(decode_head=dict(lr_mult=1.0))))
