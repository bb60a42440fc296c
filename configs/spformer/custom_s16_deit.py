# SPFormer-S/16, initialized to reproduce timm's DeiT-S.
_base_ = 'custom_t16.py'

model = dict(
    backbone=dict(
        arch='small',
        pixel_dims=64,
        drop_path_rate=0.1,
        init_cfg=dict(model='deit_small_patch16_224.fb_in1k'),
    ),
)
