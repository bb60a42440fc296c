_base_ = 'imagenet_s16.py'

model = dict(backbone=dict(arch='tiny'))
