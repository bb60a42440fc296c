# DeiT-S, a linear classifier and bilinear upsampling.
_base_ = 'segmentor.py'

model = dict(
    backbone=dict(
        type='PlainViT',
        arch='small',
        drop_path_rate=0.1,
        prefix_tokens=1,
        init_cfg=dict(type='PretrainedViT', model='deit_small_patch16_224.fb_in1k'),
    ),
    decode_head=dict(type='LinearPatchHead'),
)
