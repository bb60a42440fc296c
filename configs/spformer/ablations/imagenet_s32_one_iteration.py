_base_ = '../imagenet_s32.py'

model = dict(backbone=dict(iterations=1))
