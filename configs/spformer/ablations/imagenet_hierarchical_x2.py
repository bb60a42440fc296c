_base_ = 'imagenet_hierarchical.py'

model = dict(backbone=dict(expansion=2))
