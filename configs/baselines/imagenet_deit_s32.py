_base_ = 'imagenet_deit_s16.py'

model = dict(backbone=dict(patch_size=32))
