# Overrides for initialization from DINOv2-S, whose 14-pixel patches are resampled to 16.
dinov2 = dict(
    backbone=dict(block_layer_scale=1.0, init_cfg=dict(model='vit_small_patch14_dinov2.lvd142m')),
    # The ViT uses a fifth of DeiT's learning rate in a short fine-tune; new layers are unchanged.
    rates=dict(stages=dict(lr_mult=20.0), neck=dict(lr_mult=20.0), decode_head=dict(lr_mult=20.0)),
)
