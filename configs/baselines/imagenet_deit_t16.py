_base_ = 'imagenet_deit_s16.py'

model = dict(backbone=dict(arch='tiny'))
