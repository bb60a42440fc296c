# The DeiT-S baseline, from random weights.
_base_ = '../_base_/datasets/ade20k.py'

model = dict(
    backbone=dict(type='PlainViT', arch='small', drop_path_rate=0.1, prefix_tokens=1),
    decode_head=dict(type='LinearPatchHead', in_channels=384),
)
