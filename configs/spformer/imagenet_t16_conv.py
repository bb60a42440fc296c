_base_ = 'imagenet_t16.py'

model = dict(backbone=dict(stem='conv'))
