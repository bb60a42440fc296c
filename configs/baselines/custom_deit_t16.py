# DeiT-T, a linear classifier and bilinear upsampling.
_base_ = ['../_base_/datasets/custom.py', '../_base_/models/deit_t16.py']

model = _base_.pop('network')
optim_wrapper = dict(
    paramwise_cfg=dict(layer_decay=0.7, custom_keys=dict(decode_head=dict(lr_mult=4.0)))
)
