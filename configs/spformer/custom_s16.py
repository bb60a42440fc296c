# SPFormer-S/16 from DINOv2-S, the best initialization on CamVid.
_base_ = ['custom_s16_deit.py', '../_base_/dinov2.py']

model = dict(backbone=_base_.dinov2.backbone)
optim_wrapper = dict(optimizer=dict(lr=1.5e-4), paramwise_cfg=dict(custom_keys=_base_.dinov2.rates))
