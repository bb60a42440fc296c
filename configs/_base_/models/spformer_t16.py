# SPFormer-T/16, initialized to reproduce timm's DeiT-T, with its head at stride 2.
_base_ = 'segmentor.py'

model = dict(
    backbone=dict(
        type='SPFormer',
        arch='tiny',
        pixel_dims=48,
        token_start='conv',
        prefix_tokens=1,
        locality=True,
        out_pixels=True,
        out_image=True,
        init_cfg=dict(type='PretrainedViT', model='deit_tiny_patch16_224.fb_in1k'),
    ),
    neck=dict(type='PixelDetail'),
    decode_head=dict(
        type='SuperpixelHead',
        num_convs=0,
        pixel_logits=True,
    ),
    train_cfg=dict(stage_rebuild_weight=1.0),
)
