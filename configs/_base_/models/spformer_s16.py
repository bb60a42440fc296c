# SPFormer-S/16, initialized to reproduce timm's DeiT-S.
_base_ = 'segmentor.py'

model = dict(
    backbone=dict(
        type='SPFormer',
        arch='small',
        drop_path_rate=0.1,
        token_start='conv',
        prefix_tokens=1,
        out_pixels=True,
        init_cfg=dict(type='PretrainedViT', model='deit_small_patch16_224.fb_in1k'),
    ),
    decode_head=dict(type='SuperpixelHead'),
)
