# Initialized from DINOv2-S.
_base_ = ['camvid_s16_deit.py', '../_base_/dinov2.py']

model = dict(backbone=_base_.dinov2.backbone)
optim_wrapper = dict(optimizer=dict(lr=3e-4), paramwise_cfg=dict(custom_keys=_base_.dinov2.rates))
