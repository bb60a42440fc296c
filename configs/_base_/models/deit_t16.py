# DeiT-T, a linear classifier and bilinear upsampling.
# Two bases cannot both set one key, so the config that joins them moves this into place.
network = dict(
    backbone=dict(
        type='PlainViT',
        arch='tiny',
        prefix_tokens=1,
        init_cfg=dict(type='PretrainedViT', model='deit_tiny_patch16_224.fb_in1k'),
    ),
    decode_head=dict(type='LinearPatchHead', in_channels=192),
)
