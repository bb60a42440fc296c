_base_ = '../_base_/datasets/imagenet.py'

model = dict(
    backbone=dict(type='PlainViT', arch='small', prefix_tokens=1, out_type='cls_token'),
    head=dict(in_channels=384),
)
