# Initialized from DINOv2-S.
_base_ = ['ade20k_s16.py', '../_base_/dinov2.py']

model = dict(backbone=_base_.dinov2.backbone)
# The ViT uses half the learning rate; the new layers are unchanged.
optim_wrapper = dict(
    optimizer=dict(lr=3e-5),
    paramwise_cfg=dict(custom_keys=dict(stages=dict(lr_mult=20.0), decode_head=dict(lr_mult=20.0))),
)
