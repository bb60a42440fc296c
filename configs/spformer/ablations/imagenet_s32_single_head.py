_base_ = '../imagenet_s32.py'

model = dict(backbone=dict(cross_heads=1))
