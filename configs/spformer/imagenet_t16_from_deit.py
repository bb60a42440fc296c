_base_ = 'imagenet_s16_from_deit.py'

model = dict(
    backbone=dict(arch='tiny', pixel_dims=48),
    init_cfg=dict(model='deit_tiny_patch16_224.fb_in1k'),
)
