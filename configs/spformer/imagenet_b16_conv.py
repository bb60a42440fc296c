_base_ = 'imagenet_b16.py'

model = dict(backbone=dict(stem='conv'))
