_base_ = 'imagenet_hierarchical.py'

model = dict(backbone=dict(super_tokens=True))
