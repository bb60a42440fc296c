_base_ = 'imagenet_hierarchical_svit.py'

model = dict(backbone=dict(expansion=2))
